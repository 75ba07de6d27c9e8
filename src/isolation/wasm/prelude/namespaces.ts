/** Node's formatting reads this as it loads, and this QuickJS is built without threads. */
Object.assign(globalThis, { Atomics: {} });
