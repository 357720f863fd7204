// Makes any Node that a check starts load code from the job's copy, in place of the user's folder.
// A link made by `npm link`, NODE_PATH or a full path in a config may lead to that folder.
// This file is copied to where NODE_OPTIONS names it, with the paths filled in.
const fs = require("fs");
const Module = require("module");
const { sep } = require("path");
const { fileURLToPath, pathToFileURL } = require("url");

const [FOLDERS, COPY] = [[], ""];
const realpath = fs.realpathSync; // tests may mock it

function inCopy(file) {
  if (typeof file !== "string" || !/\.([cm]?[jt]sx?|json|node|vue|svelte)$/.test(file)) return file;
  let real;
  try {
    real = realpath(file);
  } catch {
    return file;
  }
  const folder = FOLDERS.filter((it) => real.startsWith(it + sep)).pop();
  return folder && !real.startsWith(COPY + sep) ? COPY + real.slice(folder.length) : file;
}

function redirected(found) {
  if (!found.url.startsWith("file:")) return found;
  const file = fileURLToPath(found.url);
  return inCopy(file) === file ? found : { ...found, url: pathToFileURL(inCopy(file)).href };
}

const resolveFilename = Module._resolveFilename;
Module._resolveFilename = function (...rest) {
  return inCopy(resolveFilename.apply(this, rest));
};

// Test runners and compilers find and read modules themselves.
for (const [owner, name] of [[fs, "readFileSync"], [fs, "readFile"], [fs.promises, "readFile"]]) {
  const read = owner[name];
  owner[name] = (file, ...rest) => read(inCopy(file), ...rest);
}
Module.syncBuiltinESMExports();

// For `import`. An older Node loads this file again, in a thread, to get `resolve`.
exports.resolve = async (name, context, next) => redirected(await next(name, context));
if (Module.registerHooks) {
  Module.registerHooks({ resolve: (name, context, next) => redirected(next(name, context)) });
} else if (Module.register && require("worker_threads").isMainThread) {
  Module.register(pathToFileURL(__filename));
}
