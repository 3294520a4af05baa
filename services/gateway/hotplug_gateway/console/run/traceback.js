// Where in the code a run failed.
//
// A record's traceback has been through no redactor, and its messages may quote what a tool marks as `sensitive`.
// So only its frames and the types of its exceptions are shown. The message comes from the run's events.

import { h } from "../lib/dom.js";
import { folded } from "../lib/widgets.js";

const HEADER = /^(Exception Group )?Traceback \(most recent call last\):$/;
/** What Python puts before each line of an exception group. */
const GROUP_MARGIN = /^ +[|+] /;
const FRAME = /^ {2}File "(.*)", line \d+/;
/** The last frame of a `SyntaxError` names no function, and its line is not the run's code but what that parsed. */
const NAMES_FUNCTION = /", line \d+, in /;
/** Where a worker has put the manifest's files. Without it, a path is relative to the manifest. */
const UNPACKING_FOLDER = /(?<=File ").*[\\/]hotplug_code_\w+[\\/]/;
const EXCEPTION_TYPE = /^[\w.<>]*/;
const RUNTIME_FILE =
  /[\\/](hotplug[\\/](engine|extensions|plugins|support|types)|asyncio|concurrent)[\\/]|contextlib\.py$/;

/** The frames of the user's code, and all frames behind a fold. */
export function traceback(text) {
  const exceptions = parse(text);
  if (!exceptions.length) return null;
  const withoutRuntime = ({ type, frames }) => ({
    type,
    frames: frames.filter((each) => !RUNTIME_FILE.test(each.file)),
  });
  const inUsersCode = exceptions.map(withoutRuntime).filter(({ frames }) => frames.length);
  return [
    inUsersCode.length > 0 && h("section.labelled", h("h3", "Traceback"), listing(inUsersCode)),
    folded("Traceback with Hotplug's own frames", listing(exceptions)),
  ];
}

/** The exceptions in Python's order, causes first. Each has its `type` and its `frames`. */
function parse(text) {
  const exceptions = [];
  let frames = null; // It is null within a message, whose lines are passed over.
  for (const line of text.split("\n").map((each) => each.replace(GROUP_MARGIN, ""))) {
    if (HEADER.test(line)) {
      frames = [];
    } else if (frames && FRAME.test(line)) {
      frames.push({ file: line.match(FRAME)[1], lines: [line.replace(UNPACKING_FOLDER, "")] });
    } else if (frames && line.startsWith(" ")) {
      frames.at(-1)?.lines.push(line);
    } else if (frames) {
      const type = line.match(EXCEPTION_TYPE)[0].replace("hotplug.types.errors.", "");
      exceptions.push({ type, frames: frames.filter((frame) => NAMES_FUNCTION.test(frame.lines[0])) });
      frames = null;
    }
  }
  return exceptions;
}

function listing(exceptions) {
  const blocks = exceptions.map(({ type, frames }) => [type, ...frames.flatMap((frame) => frame.lines)].join("\n"));
  return h("pre.value.traceback", blocks.join("\n\n"));
}
