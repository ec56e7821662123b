// Turns a cell into a plain script: without types, and with calls in place of `import`.
const vm = require("node:vm");

const IMPORT = 'globalThis[Symbol.for("import")]';
const PARSING = { sourceType: "module", allowAwaitOutsideFunction: true, allowUndeclaredExports: true };

// Names are resolved as for a module in the current folder.
globalThis[Symbol.for("import")] = (...names) =>
  vm.runInThisContext("(name, options) => import(name, options)", {
    filename: `${process.cwd()}/cell.js`,
    importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER,
  })(...names);

function withoutTypes(code) {
  const typescript = [require("@babel/plugin-transform-typescript"), { onlyRemoveTypeImports: true }];
  const options = { configFile: false, babelrc: false, browserslistConfigFile: false, highlightCode: false };
  return require("@babel/core").transformSync(code, { ...options, retainLines: true, parserOpts: PARSING, plugins: [typescript] }).code;
}

function importAsCall({ source, specifiers }) {
  const module = `await ${IMPORT}(${JSON.stringify(source.value)})`;
  const bindings = specifiers.map(({ type, imported, local }) => {
    if (type === "ImportNamespaceSpecifier") return `${local.name} = ${module}`;
    return `{ ${JSON.stringify(imported?.name ?? imported?.value ?? "default")}: ${local.name} } = ${module}`;
  });
  return bindings.length > 0 ? `var ${bindings.join(", ")};` : `void (${module});`;
}

function withoutModules(code) {
  let parsed;
  try {
    parsed = require("@babel/parser").parse(code, { ...PARSING, tokens: true, errorRecovery: true });
  } catch {
    return code; // V8 may know better, or will say what is wrong.
  }
  const edits = parsed.tokens
    .filter((token, at, all) => token.type.label === "import" && all[at + 1].type.label === "(" && !/\.$/.test(all[at - 1]?.type.label))
    .map(({ start, end }) => [start, end, IMPORT]);
  for (const node of parsed.program.body) {
    if (node.type === "ImportDeclaration") edits.push([node.start, node.end, importAsCall(node)]);
    else if (node.type.startsWith("Export")) edits.push([node.start, node.declaration?.start ?? node.end, ""]);
  }
  edits.sort(([a], [b]) => b - a);
  return edits.reduce((text, [start, end, put]) => text.slice(0, start) + put + text.slice(end), code);
}

exports.toScript = (code, language) => {
  const untyped = language === "typescript" ? withoutTypes(code) : code;
  return /\b(import|export)\b/.test(untyped) ? withoutModules(untyped) : untyped;
};
