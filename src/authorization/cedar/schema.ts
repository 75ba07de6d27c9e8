/** What `cofferdam policy schema` prints, and what every Cedar file is validated against. */
export const CEDAR_SCHEMA = `entity Tenant;
// Its id is TENANT/AGENT.
entity Agent in Tenant;
entity Run in Agent {
  tenant: String,
  agent: String,
  task?: String,
  // What it has read so far.
  untrusted: Bool,
  sensitive: Bool,
};

// Its id is its name.
entity Host { name: String };
// Its id is HOST/NAME.
entity Database in Host { name: String };
// Its id is HOST/NAME. The name is in lower case, without .git.
entity Repository in Host { name: String };
// An MCP server. Its id is its name.
entity Server;
// Its id is NAME, or SERVER/NAME for an MCP tool.
entity Tool in Server { name: String, server?: String };

// A tool's arguments, by name or as outer.inner. Reading one as what it is not is an error, which denies.
entity Input tags {
  // "text", "number", "flag", "list", "object", "null", or "ambiguous" if it was sent in another spelling.
  type: String,
  text: String,
  // An absolute path with no "..", without "." and doubled slashes.
  path: String,
  // A whole number.
  number: Long,
  // A number with up to four decimal places.
  decimal: decimal,
  flag: Bool,
  // A list of texts.
  list: Set<String>,
};

// A request with several possible methods is decided once for each.
action http appliesTo {
  principal: Run,
  resource: Host,
  context: {
    port: Long,
    method: String,
    path: String,
    // As the most lenient server reads it: decoded, in lower case, without parameters or spare slashes.
    lenientPath: String,
  },
};

// A connection under a tcp:// rule.
action connect appliesTo { principal: Run, resource: Host, context: { port: Long } };

action sql appliesTo {
  principal: Run,
  resource: Database,
  context: {
    port: Long,
    // read, session, write, create, unbounded, alter, drop, truncate, grant or opaque.
    effect: String,
    // Such as "DROP TABLE".
    command: String,
    // In lower case and without their schemas.
    tables: Set<String>,
    tablesAsWritten: Set<String>,
  },
};

action push appliesTo {
  principal: Run,
  resource: Repository,
  context: {
    port: Long,
    // Such as "refs/heads/main".
    ref: String,
    // create, update (a fast-forward), force or delete.
    change: String,
    protected: Bool,
  },
};

action tool appliesTo { principal: Run, resource: Tool, context: { input: Input } };

action mcp appliesTo {
  principal: Run,
  resource: Tool,
  context: {
    input: Input,
    // same, new or changed.
    definition: String,
  },
};
`;
