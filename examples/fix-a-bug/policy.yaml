# run.mjs replaces 8443 with the port on which its API listens.
version: 1
profile: generated
agent: fixer
egress:
  allow:
    - registry: npm
    - POST api.example.test:8443/fix
  pin: { api.example.test: 127.0.0.1 }
  upstreamCa: [api.pem]
credentials:
  API_KEY: { from: "env:API_KEY", hosts: ["api.example.test:8443"] }
env:
  API_URL: https://api.example.test:8443
limits: { memory: 2GiB, timeout: 5m }
