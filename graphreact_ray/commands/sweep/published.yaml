# Zero-shot accuracy with Vicuna-7B, from Yu et al. (arXiv:2605.07357), at second hand. Rows are named as in the sweeps.
LLM alone: {cora70: 0.156, pubmed: 0.719, children: 0.270, history: 0.363, photo: 0.378, sports: 0.370}
LLaGA: {cora70: 0.168, pubmed: 0.793, children: 0.199, history: 0.146, photo: 0.276, sports: 0.352}
TEA-GLM: {cora70: 0.202, pubmed: 0.848, children: 0.271, history: 0.528, photo: 0.497, sports: 0.404}
GraphReAct: {cora70: 0.273, pubmed: 0.819, children: 0.294, history: 0.645, photo: 0.523, sports: 0.483}
no actions: {cora70: 0.248, children: 0.270, history: 0.568, sports: 0.404}
topological only: {cora70: 0.274, children: 0.290, history: 0.603, sports: 0.445}
semantic only: {cora70: 0.256, children: 0.283, history: 0.599, sports: 0.418}
both retrievals: {cora70: 0.285, children: 0.293, history: 0.631, sports: 0.421}
refinement only: {cora70: 0.255, children: 0.272, history: 0.578, sports: 0.410}
Search instead: {cora70: 0.253, children: 0.225, history: 0.535, sports: 0.427}
