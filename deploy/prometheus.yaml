# Scrapes three coordinators and an agent. This file's directory must contain alerts.yaml, a coordinator's ca.pem
# and a token:
#
#   (umask 077; sluice token create --name prometheus --role view | sed 's|sluice://||; s|@.*||' > sluice.token)
rule_files: [alerts.yaml]

scrape_configs:
  - job_name: sluice
    # For an --http address on loopback, omit scheme and tls_config.
    scheme: https
    tls_config:
      ca_file: ca.pem
      # Every coordinator serves a certificate for this name, at any address and even with --tls-cert.
      server_name: cluster.sluice.internal
    authorization:
      credentials_file: sluice.token
    static_configs:
      - targets: ["a:7421", "b:7421", "c:7421"]

  # Agents serve plain HTTP, so send them no token.
  - job_name: sluice-agents
    static_configs:
      - targets: ["worker:7421"]
