# Tripwires are on by default, so the policy says nothing of them.
version: 1
agent: triager
task: Triage ticket 4211
authorization:
  allow:
    - tool: [read_file, shell]
limits: { memory: 2GiB, timeout: 5m }
