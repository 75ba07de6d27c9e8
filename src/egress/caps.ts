/** What one run may hold of the process that it shares with other runs. Times are in milliseconds. */
export const CAPS = {
  /** Names that have a made-up address. The one unused for longest gives way. */
  names: 16_384,
  connections: 1024,
  upstreamConnections: 2048,
  requestsInFlight: 1024,
  /** HTTP/2 streams, or pipelined HTTP/1.1 requests. */
  requestsPerConnection: 128,
  headerBytes: 64 * 1024,
  headerCount: 256,
  /** The body of a request that the gateway answers itself. */
  answeredBody: 64 * 1024,
  /** Bodies that are held whole to be signed: each, and all of a run's at once. */
  signedBody: 16 * 1024 * 1024,
  heldBodies: 64 * 1024 * 1024,
  /** The body of a request that is held for a person, and how long it may fall silent before its end. */
  shownBody: 16 * 1024 * 1024,
  shownBodyTime: 10_000,
  /** For each of a look-up, a connection and a TLS handshake. */
  connectTime: 15_000,
  /** A connection that carries no request. */
  unusedTime: 120_000,
  /** A request, WebSocket or tunnel on which no byte moves. A model may think for many minutes. */
  idleTime: 3_600_000,
};

export type Caps = typeof CAPS;
