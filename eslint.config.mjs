import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/target/", ".venv/", ".tools/"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.node },
    rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" },
  },
];
