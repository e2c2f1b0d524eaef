import js from "@eslint/js";
import globals from "globals";

export default [
  // Of the hidden folders, none holds source.
  { ignores: [".*/", "build/", "dist/", "out/", "test-results/"] },
  js.configs.recommended,
  {
    languageOptions: {
      globals: {
        ...globals.browser,
        ...globals.worker,
        GPUBufferUsage: "readonly",
        GPUMapMode: "readonly",
        GPUShaderStage: "readonly",
      },
    },
    rules: {
      eqeqeq: ["error", "smart"],
      "no-eval": "error",
      "no-var": "error",
      "prefer-const": "error",
      // Users' text must stay text.
      "no-restricted-properties": [
        "error",
        { property: "innerHTML" },
        { property: "outerHTML" },
        { property: "insertAdjacentHTML" },
      ],
    },
  },
  {
    // What Pyodide keeps private is used in one file, which says why.
    ignores: ["js_bridge/patches.js"],
    rules: { "no-underscore-dangle": ["error", { allowInObjectDestructuring: false }] },
  },
  { files: ["**/*.mjs"], languageOptions: { globals: globals.node } },
];
