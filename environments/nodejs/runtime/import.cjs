// `import()`, which works only in a file that Node itself has loaded. So this one is not bundled.
"use strict";

/** @param {string} url */
exports.importUrl = (url) => import(url);
