// Writes libraries.min.js, which declares the exports of index.js as constants, and LICENSES.txt, which
// has the licence of each package in it. With --check it fails if either is out of date.

import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

/** @type {import("esbuild").BuildOptions & { write: false, metafile: true }} */
const options = {
  entryPoints: ["libraries/index.js"],
  bundle: true,
  minify: true,
  target: "es2022",
  preserveSymlinks: true,
  legalComments: "none",
  write: false,
  metafile: true,
};
const [output] = Object.values(buildSync({ ...options, format: "esm" }).metafile.outputs);
const [script] = buildSync({ ...options, format: "iife", globalName: "libraries" }).outputFiles;

const used = Object.entries(output.inputs).filter(([, input]) => input.bytesInOutput > 0);
const names = new Set(used.flatMap(([path]) => /^node_modules\/([^/]+)/.exec(path)?.[1] ?? []));
const licences = [...names].sort().map((name) => {
  const folder = `node_modules/${name}`;
  const { version, license } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const file = readdirSync(folder).find((it) => /^licen[cs]e/i.test(it));
  return `== ${name} ${version} (${license})\n\n${readFileSync(`${folder}/${file}`, "utf8").trim()}\n`;
});

const banner =
  "// Written by libraries/build.js. The licences are in LICENSES.txt, and at the end of the page.";
const files = {
  "libraries/libraries.min.js": `${banner}\n${script.text}const { ${output.exports.join(", ")} } = libraries;\n`,
  "libraries/LICENSES.txt": licences.join("\n"),
};
for (const [path, content] of Object.entries(files)) {
  if (!process.argv.includes("--check")) writeFileSync(path, content);
  if (readFileSync(path, "utf8") !== content)
    throw new Error(`${path} is out of date: run npm run libraries`);
}
