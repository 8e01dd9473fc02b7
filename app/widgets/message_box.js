// The chat's box. Streamlit drops a message that another one overtakes, so each is sent again, with
// all that came after it, until the server says that it has it. Text only goes in as text nodes.
const FIRST_WAIT = 1500; // milliseconds before sending again; it doubles, as that restarts the page
const LONGEST_WAIT = 12000;
const UNSENT = "unsent messages"; // in the tab's storage, so that a reload puts them back in the box

class Box {
  constructor(form) {
    Object.assign(this, { form, pending: [] });
    this.field = form.querySelector("textarea");
    this.status = form.querySelector("[role=status]");
    this.field.value = sessionStorage.getItem(UNSENT) ?? "";
    this.field.oninput = () => this.show();
    this.field.onkeydown = (event) => {
      if (event.key === "Enter" && !event.shiftKey && !event.isComposing) this.submit(event);
    };
    form.onsubmit = (event) => this.submit(event);
  }

  update(data, trigger) {
    Object.assign(this, { data, trigger });
    this.pending = this.pending.filter(({ id }) => !data.received.includes(id));
    this.show();
  }

  // Why the text in the box can't be sent, if it can't. It then stays there, whole.
  objection() {
    const { room, full, longest } = this.data;
    const length = [...this.field.value.trim()].length;
    const [has, most] = [length, longest].map((count) => count.toLocaleString("en"));
    if (this.pending.length >= room) return full;
    return length > longest ? `This message has ${has} characters. Shorten it to ${most}.` : "";
  }

  submit(event) {
    event.preventDefault();
    const text = this.field.value.trim();
    if (!text || this.objection()) return;
    this.pending.push({ id: `${Date.now()} ${Math.random()}`, text });
    this.field.value = "";
    this.field.focus();
    this.send(FIRST_WAIT);
    // On a phone, the controls push the transcript out of the window.
    const transcript = document.querySelector(".st-key-chat");
    transcript?.scrollIntoView({ block: "nearest" });
    transcript?.scrollTo({ top: transcript.scrollHeight });
  }

  send(wait) {
    clearTimeout(this.timer);
    if (!this.pending.length || !this.form.isConnected) return;
    this.late = wait > FIRST_WAIT;
    this.trigger("sent", [...this.pending]);
    this.timer = setTimeout(() => this.send(Math.min(2 * wait, LONGEST_WAIT)), wait);
    this.show();
  }

  show() {
    const texts = this.pending.map(({ text }) => text);
    const sending = this.late && texts.length ? `Still sending: ${texts.join(" · ")}` : "";
    this.status.textContent = this.objection() || sending;
    sessionStorage.setItem(UNSENT, [...texts, this.field.value].filter(Boolean).join("\n"));
  }
}

export default function ({ data, parentElement, setTriggerValue }) {
  const form = parentElement.querySelector(".fs-box");
  (form.box ??= new Box(form)).update(data, setTriggerValue);
}
