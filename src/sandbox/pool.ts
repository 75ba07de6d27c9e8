import { CofferdamError } from "../errors.ts";
import { resolvePolicy } from "../policy/load.ts";
import type { Policy, PolicyInput } from "../policy/types.ts";
import { Stillness } from "../state/workspace/start/stillness.ts";
import { GATE, Sandbox, START } from "./sandbox.ts";
import { Stock } from "./stock.ts";
import type { SandboxOptions } from "./types.ts";

const LARGEST = 256;

/** Every sandbox of the pool is started with these. */
export interface PoolOptions extends Omit<SandboxOptions, "continue"> {
  /** How many are kept ready. By default, 2. */
  size?: number;
}

interface Waiting {
  box: Sandbox;
  stillness: Stillness;
}

/**
 * Keeps sandboxes started ahead of time, under one policy. Each is handed out once, and never comes back.
 *
 * @example
 * await using pool = await SandboxPool.create({ workspace: { path: "jobs" } }, { size: 4 });
 * await using box = await pool.take();
 */
export class SandboxPool implements AsyncDisposable {
  readonly #policy: Policy;
  readonly #options: SandboxOptions;
  #stock: Stock<Waiting> | undefined;
  #stillness: Stillness | undefined;
  #closing: Promise<void> | undefined;

  private constructor(policy: Policy, options: SandboxOptions) {
    this.#policy = policy;
    this.#options = options;
  }

  /**
   * Settles once the pool is full.
   *
   * @throws CofferdamError as `Sandbox.create` does.
   */
  static async create(policy: PolicyInput | Policy = {}, { size = 2, ...options }: PoolOptions = {}) {
    const resolved = resolvePolicy(policy);
    requirePoolable(resolved, size, options);
    const pool = new SandboxPool(resolved, options);
    const remove = ({ box }: Waiting) => box.discard().catch(() => {});
    const first: Waiting[] = [];
    try {
      while (first.length < size) first.push(await pool.#start());
    } catch (error) {
      pool.#stillness?.close();
      await Promise.all(first.map(remove));
      throw error;
    }
    // Whoever finds the pool empty starts a sandbox, and so hears why that fails.
    pool.#stock = new Stock(size, { start: () => pool.#start(), remove, failed() {} }, first);
    return pool;
  }

  /** How many are waiting. */
  get ready(): number {
    return this.#stock?.ready ?? 0;
  }

  /** A sandbox that nobody has used, whose timeout starts now. If none is ready, one is started. The caller closes it. */
  async take(): Promise<Sandbox> {
    if (!this.#stock) throw new CofferdamError("run", "the pool is closed", { fix: "Create another." });
    for (let next = this.#stock.take(); next; next = this.#stock?.take()) {
      // Its walk must have seen every secret that a new sandbox's would.
      if ((await next.stillness.holds()) && next.box[GATE].begin()) return next.box;
      await next.box.discard();
    }
    return Sandbox[START](this.#policy, this.#options);
  }

  /** Ends those that are waiting. Those that were taken go on. */
  async close(): Promise<void> {
    const stock = this.#stock;
    this.#stock = undefined;
    this.#closing ??= stock?.close().then(() => this.#stillness?.close());
    await this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #start(): Promise<Waiting> {
    const { workspace, mounts } = this.#policy;
    let stillness = this.#stillness;
    if (!stillness || !(await stillness.holds())) {
      const paths = mounts.map(({ path }) => path);
      stillness = await Stillness.of(workspace, paths, () => this.#stock?.spoil());
      this.#stillness = stillness;
    }
    const box = await Sandbox[START](this.#policy, { ...this.#options, ahead: true });
    // The stock replaces one that has ended.
    if (!(await stillness.holds())) await box.close();
    return { box, stillness };
  }
}

function requirePoolable({ publish }: Policy, size: number, options: SandboxOptions): void {
  const refuse = (problem: string, fix: string) => new CofferdamError("policy", `a pool cannot ${problem}`, { fix });
  if (!Number.isInteger(size) || size < 1 || size > LARGEST) {
    throw refuse(`hold ${size} sandboxes`, `Give a whole number from 1 to ${LARGEST}.`);
  }
  const fixed = publish.find(({ host }) => host !== 0);
  if (fixed) throw refuse(`give each sandbox port ${fixed.host}`, `For any free port, publish 0:${fixed.sandbox}.`);
  if (options.continue !== undefined) throw refuse("continue a run, as only one sandbox can", "Use Sandbox.create.");
}
