# run.mjs replaces 5432 with the port on which its database listens.
version: 1
profile: generated
egress:
  allow: ["tcp://db.example.test:5432"]
  pin: { db.example.test: 127.0.0.1 }
credentials:
  PGPASSWORD:
    from: env:SHOP_PASSWORD
    hosts: ["tcp://db.example.test:5432"]
    user: agent
    postgres: { database: shop }
