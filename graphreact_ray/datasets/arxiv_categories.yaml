# arXiv's names for the subject classes of computer science.
"ai": Artificial Intelligence
"ar": Hardware Architecture
"cc": Computational Complexity
"ce": "Computational Engineering, Finance, and Science"
"cg": Computational Geometry
"cl": Computation and Language
"cr": Cryptography and Security
"cv": Computer Vision and Pattern Recognition
"cy": Computers and Society
"db": Databases
"dc": "Distributed, Parallel, and Cluster Computing"
"dl": Digital Libraries
"dm": Discrete Mathematics
"ds": Data Structures and Algorithms
"et": Emerging Technologies
"fl": Formal Languages and Automata Theory
"gl": General Literature
"gr": Graphics
"gt": Computer Science and Game Theory
"hc": Human-Computer Interaction
"ir": Information Retrieval
"it": Information Theory
"lg": Machine Learning
"lo": Logic in Computer Science
"ma": Multiagent Systems
"mm": Multimedia
"ms": Mathematical Software
"na": Numerical Analysis
"ne": Neural and Evolutionary Computing
"ni": Networking and Internet Architecture
"oh": Other Computer Science
"os": Operating Systems
"pf": Performance
"pl": Programming Languages
"ro": Robotics
"sc": Symbolic Computation
"sd": Sound
"se": Software Engineering
"si": Social and Information Networks
"sy": Systems and Control
