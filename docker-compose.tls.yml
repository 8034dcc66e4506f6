# Opens the proxy to the network on port 443, and only with a key and a certificate:
#   docker compose -f docker-compose.yml -f docker-compose.tls.yml --profile replicas up
x-key: &key
  environment:
    MDEM_API_KEY: ${MDEM_API_KEY:?set a key before opening the service to the network}

services:
  mdem: *key
  replica: *key
  proxy:
    ports: ["443:8443"]
    volumes:
      - ./deploy/nginx-tls.conf:/etc/nginx/extra/tls.conf:ro
      - ${TLS_DIR:?set it to the folder with fullchain.pem and privkey.pem}:/etc/nginx/tls:ro
