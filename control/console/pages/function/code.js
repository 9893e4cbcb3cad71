// Editing and deploying the code of a function that has one file.

import { commandFor } from "../../address.js";
import { get, hasReason } from "../../api/client.js";
import { packageOf, rollOut, store, usersOf } from "../../code/deploy.js";
import { drafts, keepDraft } from "../../code/drafts.js";
import { fileOf, isSigned } from "../../code/file.js";
import { deployReport } from "../../code/report.js";
import { h } from "../../ui/dom.js";
import { EDITOR_KEYS, editor } from "../../ui/editor.js";
import { ask, form, submitButton } from "../../ui/forms.js";
import { once } from "../../ui/live.js";
import { aside, badge, button, card, command, remark } from "../../ui/parts.js";

/** @import { Fn, Name, Package } from "../../api/types.js" */
/** @import { CodeFile } from "../../code/file.js" */

/**
 * A function with its package and file, or with why it has no file.
 * @param {Name} name
 * @param {AbortSignal} [signal]
 * @returns {Promise<{ fn: Fn, code?: Package, file: CodeFile | string }>}
 */
async function read({ namespace, name }, signal) {
  /** @param {string} path */
  const find = (path) =>
    get(path, { namespace }, signal).catch((error) => {
      if (!hasReason(error, "NotFound")) throw error;
    });
  /** @type {Fn} */
  const fn = await get(`/v2/functions/${name}`, { namespace }, signal);
  if (isContainer(fn)) return { fn, file: "It runs an image or a command." };
  const [code, environment] = await Promise.all([
    find(`/v2/packages/${packageOf(fn).name}`),
    find(`/v2/environments/${fn.spec.environment?.name}`),
  ]);
  return { fn, code, file: code ? await fileOf(code, environment) : "Its package is gone." };
}

/** @param {Fn} fn */
function isContainer({ spec }) {
  return spec.InvokeStrategy?.ExecutionStrategy?.ExecutorType === "container";
}

/**
 * Asks before a deploy undoes another's change, or reaches other functions.
 * @param {Fn} fn
 * @param {boolean} hasChanged
 */
async function mayDeploy(fn, hasChanged) {
  const overwrite = {
    title: "The code has changed since you opened it",
    content: "Deploying yours replaces that change. To see it, cancel and discard your edits.",
    verb: "Replace it",
  };
  if (hasChanged && !(await ask(overwrite))) return false;
  const others = (await usersOf(packageOf(fn))).filter((user) => user !== fn.metadata.name);
  if (!others.length) return true;
  const names = others.slice(0, 10).join(", ") + (others.length > 10 ? " and more" : "");
  const content = `Its package is also used by ${names}. They all get the new code.`;
  return ask({ title: "Other functions share this code", content, verb: "Deploy to all" });
}

/**
 * @param {Name} name
 * @param {CodeFile} opened
 * @param {() => void} deployed
 */
function editingCard(name, opened, deployed) {
  const key = `${name.namespace}/${name.name}`;
  let base = drafts.get(key)?.base ?? opened.text;
  const mark = badge("warn", "Edited");
  const revert = button("Discard edits", () => discard().catch((error) => report.fail(error, "")));
  const code = editor(noteEdits);
  const report = deployReport();

  function noteEdits() {
    keepDraft(key, base, code.area.value);
    mark.hidden = revert.hidden = !drafts.has(key);
  }
  async function stored() {
    const { fn, code, file } = await read(name);
    if (typeof file === "string") throw new Error(`The code has been replaced. ${file}`);
    if (code && isSigned(code)) throw new Error("The code has been replaced by signed code.");
    return { fn, file };
  }
  async function discard() {
    const question = { title: "Discard your edits?", content: "This cannot be undone." };
    if (!(await ask({ ...question, verb: "Discard" }))) return;
    const { file } = await stored();
    code.open(file.name, (base = file.text));
    noteEdits();
    code.area.focus();
  }
  async function deploy() {
    const { fn, file: before } = await stored();
    const file = { ...before, text: code.area.value };
    if (!(await mayDeploy(fn, ![base, file.text].includes(before.text)))) return;
    report.begin();
    try {
      await store(name, packageOf(fn), file);
      base = file.text;
      noteEdits();
      await rollOut(name, packageOf(fn), file, report);
      report.succeed("Deployed. New requests get this code, unless they name an alias or version.");
    } catch (error) {
      report.fail(error, fn.status?.lastGood ? "The last good revision goes on serving." : "");
    }
    deployed();
  }

  code.open(opened.name, drafts.get(key)?.text ?? opened.text);
  noteEdits();
  const actions = h("div", { class: "row" }, revert, submitButton("Deploy"));
  const end = h("div", { class: "row spread" }, aside(EDITOR_KEYS), actions);
  const editing = form(deploy, report.outcome, code.element, end, report.element);
  return card("Code", [mark, h("code", {}, opened.name)], editing);
}

/**
 * @param {Name} name
 * @param {AbortSignal} signal
 * @param {() => void} deployed
 */
export function codeCard(name, signal, deployed) {
  /** @param {string} words */
  const instead = (words) => command(commandFor(`fn ${words}`, name.namespace));
  /** @param {Awaited<ReturnType<typeof read>>} found */
  function view({ fn, code, file }) {
    const update = `update --name ${name.name} --code PATH`;
    if (typeof file === "string") {
      const words = isContainer(fn) ? `update-container --name ${name.name} --image IMAGE` : update;
      const why = remark(`Only a function of one text file can be edited here. ${file}`);
      return card("Code", null, why, instead(words));
    }
    if (!code || !isSigned(code)) return editingCard(name, file, deployed);
    const shown = editor();
    shown.open(file.name, file.text);
    shown.area.readOnly = true;
    const why = remark("This code is signed. A change needs the key, which the console never has.");
    const how = instead(`${update} --sign-key KEY.pem`);
    return card("Code", h("code", {}, file.name), why, how, shown.element);
  }
  return once(signal, (signal) => read(name, signal), view);
}
