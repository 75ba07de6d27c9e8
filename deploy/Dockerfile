# The server, for sandboxes on Kubernetes. The same image serves as the pods' helper.
# From the repository's root: docker build --file deploy/Dockerfile --tag REGISTRY/cofferdam:VERSION .
ARG BUILDER=node:22-bookworm
ARG BASE=node:22-bookworm-slim

FROM ${BUILDER} AS build
WORKDIR /opt/cofferdam
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY tsconfig.json ./
COPY scripts scripts
COPY native native
COPY web web
COPY src src
# A pod has no wasm tier, and so no use for Pyodide.
RUN npm run build && npm prune --omit=dev --ignore-scripts --no-audit --no-fund && rm -r node_modules/pyodide

FROM ${BASE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /opt/cofferdam/node_modules /opt/cofferdam/node_modules
COPY --from=build /opt/cofferdam/dist /opt/cofferdam/dist
COPY --from=build /opt/cofferdam/dist/cofferdam-helper /cofferdam-helper
COPY package.json LICENSE /opt/cofferdam/
RUN ln -s /opt/cofferdam/dist/cofferdam.cjs /usr/local/bin/cofferdam \
  && install -d -o 1000 -g 1000 -m 700 /var/lib/cofferdam
ENV COFFERDAM_HOME=/var/lib/cofferdam
USER 1000:1000
EXPOSE 7420
ENTRYPOINT ["cofferdam"]
CMD ["serve", "--config", "/etc/cofferdam/server.yaml"]
