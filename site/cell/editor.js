// A Python editor on CodeMirror. Its colours are in cell.css.
import * as cm from "../vendor/codemirror.js";

const { tags } = cm;
const highlighting = cm.HighlightStyle.define([
  { tag: tags.keyword, class: "token-keyword" },
  { tag: [tags.string, tags.special(tags.string)], class: "token-string" },
  { tag: [tags.number, tags.bool, tags.null], class: "token-number" },
  { tag: tags.comment, class: "token-comment" },
  { tag: tags.function(tags.definition(tags.variableName)), class: "token-name" },
  { tag: [tags.definition(tags.className), tags.meta], class: "token-name" },
]);

/** @type {import("@codemirror/state").StateEffectType<number | null>} */
const setErrorLine = cm.StateEffect.define();
const errorLine = cm.StateField.define({
  create: () => cm.Decoration.none,
  update(marks, { effects, docChanged, newDoc }) {
    const line = effects.find((effect) => effect.is(setErrorLine))?.value;
    if (line === undefined && !docChanged) return marks;
    if (!line || line > newDoc.lines) return cm.Decoration.none;
    const mark = cm.Decoration.line({ class: "error-line" });
    return cm.Decoration.set(mark.range(newDoc.line(line).from));
  },
  provide: (field) => cm.EditorView.decorations.from(field),
});

/**
 * @typedef {object} EditorOptions
 * @property {HTMLElement} parent
 * @property {string} code
 * @property {boolean} [isText] whether it is prose, and not Python
 * @property {(movesOn: boolean) => void} onRun Shift+Enter moves on, where there is a next cell
 * @property {() => void} onChange
 * @property {import("./session.js").Session} session for the completion of attributes
 */

export class Editor {
  #view;

  /** @param {EditorOptions} options */
  constructor({ parent, code, isText = false, onRun, onChange, session }) {
    const run = (/** @type {boolean} */ movesOn) => () => (onRun(movesOn), true);

    /** @param {import("@codemirror/autocomplete").CompletionContext} context */
    async function completeAttribute(context) {
      const match = context.matchBefore(/[A-Za-z_][\w.]*\.\w*/);
      if (!match) return null;
      const dot = match.text.lastIndexOf(".");
      const options = await session.complete(`${context.state.doc}`, match.text.slice(0, dot));
      return { from: match.from + dot + 1, options, validFor: /^\w*$/ };
    }

    const root = parent.getRootNode();
    const forPython = [
      cm.lineNumbers(),
      cm.indentOnInput(),
      cm.bracketMatching(),
      cm.closeBrackets(),
      cm.autocompletion({ icons: false }),
      cm.python(),
      cm.pythonLanguage.data.of({ autocomplete: completeAttribute }),
      cm.syntaxHighlighting(highlighting),
      errorLine,
    ];
    this.#view = new cm.EditorView({
      parent,
      doc: code,
      root: root instanceof ShadowRoot ? root : document,
      extensions: [
        cm.keymap.of([
          { key: "Mod-Enter", run: run(false) },
          { key: "Shift-Enter", run: run(true) },
          { key: "Tab", run: cm.acceptCompletion },
          ...cm.closeBracketsKeymap,
          ...cm.defaultKeymap,
          ...cm.historyKeymap,
          cm.indentWithTab,
        ]),
        cm.history(),
        cm.indentUnit.of("    "),
        isText ? cm.EditorView.lineWrapping : forPython,
        cm.EditorView.contentAttributes.of({ "aria-label": isText ? "Text" : "Python code" }),
        cm.EditorView.updateListener.of((update) => update.docChanged && onChange()),
      ],
    });
  }

  get code() {
    return this.#view.state.doc.toString();
  }

  set code(text) {
    const changes = { from: 0, to: this.#view.state.doc.length, insert: text };
    this.#view.dispatch({ changes, annotations: cm.isolateHistory.of("full") });
  }

  focus() {
    this.#view.focus();
    this.#view.dispatch({ scrollIntoView: true });
  }

  /** @param {number | null} [line] where an error was raised; none clears the mark */
  markError(line = null) {
    const { doc } = this.#view.state;
    const effects = [setErrorLine.of(line)];
    const place =
      line && line <= doc.lines ? [cm.EditorView.scrollIntoView(doc.line(line).from)] : [];
    this.#view.dispatch({ effects: [...effects, ...place] });
  }

  destroy() {
    this.#view.destroy();
  }
}
