/** Cheap signs that a text starts a container, to decide whether the shell's parser is worth loading. */

/** Also a variable that may hold the engine, or the start of its command line. */
export const STARTS_CONTAINER =
  /(docker|podman|nerdctl|finch|engine|runtime)[^\n]{0,200}?[\s"'](run|create)\b|(docker|podman) ?\\\n|\$[({]?\w{0,40}(docker|podman|container)|^[ \t]{0,40}\$\{\w+\} /im;

export const mayStartContainer = (text: string) =>
  /docker|podman|nerdctl|finch|container_?(engine|runtime|tool|cli)|--(privileged|cap-add|security-opt|pid|ipc)\b/i.test(
    text,
  ) && /\b(run|create)\b/.test(text.replace(/(?<=\w)["'\\](?=\w)/g, ""));
