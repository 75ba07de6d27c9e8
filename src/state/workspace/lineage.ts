/** `path` and the directories above it, nearest first, down from but without `top`. */
export function lineage(path: string, top = "/"): string[] {
  const paths: string[] = [];
  for (let end = path.length; end > top.length; end = path.lastIndexOf("/", end - 1)) paths.push(path.slice(0, end));
  return paths;
}

/** Orders a directory before what it holds. */
export function byPath(left: { path: string }, right: { path: string }): number {
  return left.path < right.path ? -1 : Number(left.path > right.path);
}
