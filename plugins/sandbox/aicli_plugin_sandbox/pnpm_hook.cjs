// pnpm refuses a node_modules that was filled from another store, and a job has a store of its own.
// pnpm loads this file as it starts. It names the job's store there until pnpm ends.
const fs = require("fs");
const path = require("path");

const STORE = /^(\s*"?storeDir"?:\s*["']?)(.*)(\/v\d+["']?,?)$/m;
const { npm_config_store_dir: own, AI_CLI_PNPM_STORE: usual } = process.env;

function nameStore(store) {
  for (let folder = process.cwd(); folder !== path.dirname(folder); folder = path.dirname(folder)) {
    const file = path.join(folder, "node_modules", ".modules.yaml");
    try {
      const text = fs.readFileSync(file, "utf8");
      fs.writeFileSync(file, text.replace(STORE, (_, key, old, version) => key + store + version));
      return STORE.exec(text)[2];
    } catch {} // not here, or read-only
  }
}

const before = nameStore(own);
process.on("exit", () => nameStore(before && before !== own ? before : usual));

module.exports = {}; // with `hooks`, pnpm would note this file in the project's lock file
