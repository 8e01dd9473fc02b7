// The rating form. Text only ever goes in as text nodes. What is entered stays in the tab's own
// storage until the server says that it is on disk.
const PATIENCE = 6000; // milliseconds without an answer, after which a rating counts as not saved
const NARROW = matchMedia("(max-width: 760px)"); // as in rating.css: the history is above the item
const UNSAVED = "Changed. It is saved when you leave this item.";

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== null && child !== false && child !== ""));
  return element;
}

const bubble = (className, text, label = "") =>
  make("p", { className }, label && make("b", {}, `${label} `), make("bdi", {}, text));
const exchange = (query, ...replies) =>
  make("div", { className: "fs-pair" }, query && bubble("fs-query", query), ...replies);
const button = (label, onclick, className = "") =>
  make("button", { type: "button", onclick, className }, label);
const draftKey = (position) => `${new URLSearchParams(location.search).get("rater")} ${position}`;

function material({ kind, queries, replies }) {
  if (kind === "set") return replies.map((r, n) => exchange(queries[n], bubble("fs-response", r)));
  const label = (n) => (kind === "pair" ? "AB"[n] : "");
  return [exchange(queries[0], ...replies.map((r, n) => bubble("fs-response", r, label(n))))];
}

class Form {
  constructor(root) {
    Object.assign(this, { root, status: make("p", { className: "fs-status", role: "status" }) });
    document.addEventListener("keydown", (event) => root.isConnected && this.press(event));
    // Time in another tab is not time on the item.
    document.addEventListener("visibilitychange", () => this.clock(document.hidden));
  }

  update(data, trigger) {
    this.trigger = trigger;
    const { sent, data: before } = this;
    const answered = sent && data.outcome?.id === sent.id;
    if (answered) {
      clearTimeout(this.timer);
      this.sent = this.waiting = null;
      if (data.outcome.saved) sessionStorage.removeItem(draftKey(sent.position));
      const error = data.outcome.error;
      this.say(error ? `Not saved. ${error}` : data.outcome.saved ? "Saved." : "", error);
    }
    this.data = data;
    if (before?.position !== data.position) {
      if (!answered) this.say("");
      this.draw(JSON.stringify(before?.task?.history) !== JSON.stringify(data.task?.history));
    }
  }

  say(message, alarming = false) {
    this.status.textContent = message;
    this.status.classList.toggle("fs-notice", Boolean(alarming));
  }

  clock(stop) {
    if (this.since) this.spent += performance.now() - this.since;
    this.since = stop ? null : performance.now();
  }

  // Whether an item that is on disk now shows something else.
  corrected() {
    const { position, first, task, questions } = this.data;
    if (!task || position >= first) return false;
    const differs = ({ name }) => this.draft.answer[name] !== task.answer[name];
    return questions.some(differs) || this.draft.comment !== task.comment;
  }

  // Goes to another item, and takes any correction of this one along.
  leave(to) {
    if (!this.corrected()) return this.send(to);
    const unanswered = !Object.keys(this.draft.answer).length; // a skip, with another comment
    this.submit(unanswered ? this.data.task.skipped : null, to);
  }

  send(to, rating = null) {
    if (this.waiting) return; // a double click
    const id = `${Date.now()} ${Math.random()}`;
    this.sent = this.waiting = { id, position: this.data.position, to, rating };
    this.say(rating ? "Saving…" : "");
    this.timer = setTimeout(() => {
      this.waiting = null;
      this.say("Not saved yet: the server does not answer. Your answers are kept. Try again.", true);
    }, PATIENCE);
    this.trigger("act", this.sent);
  }

  submit(skipped = null, to = this.data.position + 1) {
    if (!skipped && !this.complete()) return this.say("Answer every question, or skip.", true);
    this.clock(false);
    this.send(to, { ...this.draft, skipped, seconds: this.spent / 1000 });
  }

  complete() {
    return this.data.questions.every(({ name }) => name in this.draft.answer);
  }

  choose(number, value) {
    this.draft.answer[this.data.questions[number].name] = value;
    this.current = (number + 1) % this.data.questions.length;
    this.keep();
    if (!this.corrected()) this.say(this.complete() ? this.data.hint : "");
  }

  keep() {
    const { position, first } = this.data;
    if (position < first && !this.corrected()) sessionStorage.removeItem(draftKey(position));
    else sessionStorage.setItem(draftKey(position), JSON.stringify(this.draft));
    this.say(this.corrected() ? UNSAVED : "");
    this.mark();
  }

  mark() {
    this.root.querySelectorAll("fieldset").forEach((set, number) => {
      const { name, options } = this.data.questions[number];
      set.classList.toggle("fs-current", number === this.current);
      set.querySelectorAll("input").forEach((input, n) => {
        input.checked = this.draft.answer[name] === options[n][0];
      });
    });
  }

  press(event) {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
    if (target.matches("textarea, select") || (key === "Enter" && target.matches("button, summary"))) return;
    const options = this.data.questions?.[this.current].options ?? [];
    const option = options[Number(key) - 1] ?? options.find(([value]) => value === key.toLowerCase());
    if (option && !this.waiting) this.choose(this.current, option[0]);
    else if (key === "Enter" && this.data.task) this.submit();
    else if (key === "Backspace" && this.data.position) this.leave(this.data.position - 1);
    else return;
    event.preventDefault();
  }

  question({ name, title, options }, number) {
    const choice = ([value, label], n) =>
      make(
        "label",
        {},
        make("input", { type: "radio", name, onchange: () => this.choose(number, value) }),
        make("kbd", {}, `${n + 1}`),
        label,
      );
    return make("fieldset", {}, make("legend", {}, title), make("div", {}, ...options.map(choice)));
  }

  // The browser's own Back button can leave an item before its correction is sent.
  reminder() {
    const { position, first } = this.data;
    const left = [...Array(first).keys()].find((n) => n !== position && sessionStorage.getItem(draftKey(n)));
    if (left === undefined) return null;
    const words = `Your change to ${left ? `item ${left}` : "the practice item"} is not saved. `;
    return make("p", { className: "fs-notice" }, words, button("Go to it", () => this.leave(left)));
  }

  draw(newSpeaker) {
    const { position, first, done, total, task, report } = this.data;
    const back = position > 0 && button("Back", () => this.leave(position - 1));
    const title = !task ? "All done" : position ? `Item ${position} of ${total - 1}` : "Practice";
    const bar = make("progress", { value: done, max: total, ariaLabel: "Progress" });
    const head = make("header", {}, make("h1", {}, title), bar);
    if (!task) {
      const thanks = make("p", {}, "Thank you. All your ratings are saved, and you can close this page.");
      const onward = report && make("a", { href: report, className: "fs-primary" }, "See the report");
      const footer = make("footer", {}, onward, back);
      return this.root.replaceChildren(head, this.reminder() ?? thanks, footer, this.status);
    }
    const stored = sessionStorage.getItem(draftKey(position));
    this.draft = stored ? JSON.parse(stored) : { answer: { ...task.answer }, comment: task.comment };
    Object.assign(this, { current: 0, spent: 0, since: performance.now() });

    const steps = this.data.instructions.map((line) => make("li", {}, line));
    const help = make("details", { open: !position }, make("summary", {}, "Instructions"), make("ul", {}, ...steps));
    const scrolled = newSpeaker ? 0 : this.history.scrollTop;
    const said = task.history.map(([query, reply]) => exchange(query, bubble("fs-response", reply)));
    this.history = make("div", { className: "fs-history", tabIndex: 0 }, ...said);
    const heading = newSpeaker && position ? "A new speaker: read their replies first" : "What this speaker said earlier";
    // A phone has no room for both, so there the history folds away once it has been read.
    const open = newSpeaker || !NARROW.matches;
    const earlier = make("details", { open }, make("summary", {}, make("h2", {}, heading)), this.history);

    const comment = make("textarea", { placeholder: "Comment (optional)", ariaLabel: "Comment", rows: 1 });
    Object.assign(comment, { value: this.draft.comment, maxLength: this.data.longest });
    comment.oninput = () => ((this.draft.comment = comment.value), this.keep());
    const reasons = this.data.skips.map((reason) => button(reason, () => this.submit(reason)));
    const skip = make("details", { className: "fs-skip" }, make("summary", {}, "Skip, because…"), ...reasons);
    const onward = position < first && button("To where I was", () => this.leave(first));
    this.root.replaceChildren(
      head,
      make("div", {}, this.reminder(), help),
      make("aside", { className: newSpeaker ? "fs-new" : "" }, earlier),
      make(
        "section",
        {},
        make("div", { className: "fs-item" }, ...material(task)),
        task.skipped && make("p", {}, `You skipped this: ${task.skipped}.`),
        ...this.data.questions.map((question, number) => this.question(question, number)),
        comment,
        make("footer", {}, button("Save and go on", () => this.submit(), "fs-primary"), back, onward, skip),
        this.status,
      ),
    );
    this.history.scrollTop = scrolled;
    if (stored) this.keep(); // says so if it differs from what is on disk, and else forgets it
    this.mark();
    this.root.scrollIntoView({ block: "start" });
  }
}

export default function ({ data, parentElement, setTriggerValue }) {
  const root = parentElement.querySelector(".fs-rating");
  (root.form ??= new Form(root)).update(data, setTriggerValue);
}
