"""The tests. Each folder tests the folder of `graphreact_ray` that has its name, and these modules serve them all.

conftest    fixtures: a shared Ray (`cluster`), an S3 server, two small graphs and a finished run
support     sources, local clusters, processes and HTTP servers
scripted    stand-ins for an LLM, in this process or in an actor
provider    a stand-in for an LLM's endpoint, which bills what it answers
s3_server   a real S3 server, which can lag or refuse
browser     a real Chromium
reviewing   a person who fills in review files
graphs, growing, tagged   generated graphs: of any shape, one that grows, and one with tags

`released` checks what earlier releases wrote, and `vllm` needs an environment of its own.
"""
