/** The functions of PostgreSQL and of its bundled extensions that do more than read. */
import type { SqlEffect } from "../../policy/actions.ts";

const anyOf = (patterns: string) => new RegExp(`^(?:${patterns.trim().split(/\s+/).join("|")})$`);

const RUNS_SQL = String.raw`
  (?:query|cursor|table|schema|database)_to_xml\w* ts_stat ts_rewrite dblink\w* crosstab\d? connectby xpath_table`;
const TOUCHES_FILES = String.raw`
  pg_read_\w*file\w* pg_stat_file pg_ls_\w+ pg_file_\w+ pg_logdir_ls lo_import lo_export autoprewarm_\w+
  pg_(?:hba_file_rules|ident_file_mappings|show_all_file_settings|current_logfile) get_raw_page pg_get_wal_(?:record|block)\w*`;
const TOUCHES_THE_SERVER = String.raw`
  pg_(?:cancel|terminate)_backend pg_reload_conf pg_rotate_logfile\w* pg_log_\w+ pg_promote pg_switch_(?:wal|xlog)
  pg_(?:start|stop)_backup pg_backup_(?:start|stop) pg_(?:wal|xlog)_replay_(?:pause|resume) pg_create_restore_point
  pg_(?:create|copy|drop|sync)_\w*replication_slots? pg_replication_(?:slot_advance|origin_\w+) pg_logical_\w+
  pg_stat_reset\w* pg_stat_statements_reset pg_(?:restore|clear)_\w+_stats pg_import_system_collations pg_nextoid
  pg_stop_making_pinned_objects pg_extension_config_dump binary_upgrade_\w+ heap_force_\w+ pg_truncate_visibility_map
  pg_buffercache_evict\w* postgres_fdw_disconnect\w*`;

const EFFECTS: [SqlEffect, RegExp][] = [
  ["opaque", anyOf(RUNS_SQL + TOUCHES_FILES + TOUCHES_THE_SERVER)],
  ["drop", anyOf("lo_unlink")],
  ["truncate", anyOf("lo_truncate(?:64)?")],
  ["alter", anyOf("setval")],
  [
    "write",
    anyOf(
      String.raw`nextval pg_notify lo_creat lo_create lo_from_bytea lo_put lowrite brin_\w*summarize\w+ gin_clean_\w+`,
    ),
  ],
  ["session", anyOf(String.raw`set_config setseed pg_(?:try_)?advisory_\w+`)],
];

/** By name alone, whatever the schema. Any other function is taken for a read. */
export const effectOfFunction = (name: string) => EFFECTS.find(([, names]) => names.test(name))?.[0];

/** What libpq and JDBC call by number, for large objects. The numbers of built-in functions never change. */
export const FAST_PATH: Record<number, string> = {
  715: "lo_create",
  952: "lo_open",
  953: "lo_close",
  954: "loread",
  955: "lowrite",
  956: "lo_lseek",
  957: "lo_creat",
  958: "lo_tell",
  964: "lo_unlink",
  1004: "lo_truncate",
  3170: "lo_lseek64",
  3171: "lo_tell64",
  3172: "lo_truncate64",
};
