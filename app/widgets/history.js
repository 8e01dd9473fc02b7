// Streamlit adds an entry to the browser's history for every change to the URL, and has no way to
// replace one. Here only the first change after a click or a key adds an entry, and the rest
// complete it, so that Back undoes one action.
if (!Object.hasOwn(history, "pushState")) {
  const push = history.pushState.bind(history);
  let acted = false;
  for (const type of ["pointerup", "click", "keydown", "input"]) {
    addEventListener(type, () => (acted = true), { capture: true });
  }
  history.pushState = (...entry) => {
    if (acted) push(...entry);
    else history.replaceState(...entry);
    acted = false;
  };
}
