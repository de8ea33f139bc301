// What the user has entered in a field, for as long as the kernel has not taken it.

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;

function parseNumber(text) {
  const plain = text.replaceAll("−", "-");
  if (NUMBER.test(plain) && Number.isFinite(+plain)) return +plain;
  const hint = text.includes(",") ? "Write it with a decimal point, and no commas." : "Write it like 0.25 or 1e-4.";
  throw new SyntaxError(`"${text}" is not a number. ${hint}`);
}

function parseJson(text) {
  for (const attempt of [text, `[${text}]`]) {
    try {
      return JSON.parse(attempt.replace(/(^|[^\d])\.(\d)/g, "$10.$2"));
    } catch {} // Python then reads or refuses the text, and says what it expects.
  }
  return text;
}

function parse(kind, entry) {
  if (typeof entry !== "string" || kind === "choice") return entry;
  const text = entry.trim();
  return text ? { text: String, number: parseNumber, json: parseJson }[kind](text) : null;
}

/**
 * `state` is null while the field shows the kernel's value. Otherwise it holds the `entry`, with a `ticket` while that
 * is on its way, and with a `refusal` once it was turned down. `field` holds the latest properties of the `Field`.
 */
export class Draft {
  state = null;
  field = {};
  #earlier; // what the field showed before the last entry

  constructor(app, redraw) {
    Object.assign(this, { app, redraw });
  }

  get isTyped() {
    return Boolean(this.state) && !this.state.ticket && !this.state.refusal;
  }

  get isRefused() {
    return Boolean(this.state?.refusal) && !this.state.ticket;
  }

  #hold(state) {
    this.state = state;
    this.redraw();
  }

  enter(entry) {
    if (!this.state) this.#earlier = this.field.shown;
    this.#hold({ entry });
    this.field.form?.touch();
  }

  undo() {
    if (this.#earlier === undefined) return;
    this.enter(this.#earlier);
    this.#earlier = undefined;
    this.commit();
  }

  revert() {
    this.#earlier = undefined;
    this.#hold(null);
    this.field.form?.touch();
  }

  /** Send the entry, unless it is on its way. One that was refused is tried again. */
  commit() {
    if (!this.state || this.state.ticket) return;
    const [{ entry, refusal }, { kind, edit, form }] = [this.state, this.field];
    let value;
    try {
      value = parse(kind, entry);
    } catch (error) {
      return this.#hold({ entry, refusal: error.message });
    }
    const answer = this.app.send(...edit(value), { inPlace: true });
    const sent = { entry, refusal, ticket: answer.ticket };
    this.#hold(sent);
    answer.then((refusal) => {
      if (refusal && sent.isAbandoned) this.#report(refusal);
      if (this.state !== sent) return;
      this.#hold(refusal ? { entry, refusal } : null);
      if (!refusal) form?.retry(); // this value may be what another one lacked
    });
  }

  /** Give up an entry whose field goes away or shows something else. Its refusal moves to the message bar. */
  abandon() {
    if (!this.state || this.isTyped) return;
    if (this.isRefused) this.#report(this.state.refusal);
    this.state.isAbandoned = true;
    this.#hold(null);
  }

  #report(refusal) {
    this.app.send("status", "report", { text: `${this.field.label} was left as it was. ${refusal}` });
  }
}
