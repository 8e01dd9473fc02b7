// Streamlit makes a chart anew whenever its data change, as they do when a speaker is picked. This
// gives the new chart the zoom of the last one that had the same `meta` in its layout.
if (!window.mapZooms) {
  const zooms = (window.mapZooms = new Map());
  const followed = new WeakSet();
  const follow = (plot) => {
    const name = plot.layout?.meta;
    if (!name || !plot.on || followed.has(plot)) return;
    followed.add(plot);
    if (zooms.has(name)) Plotly.relayout(plot, structuredClone(zooms.get(name)));
    plot.on("plotly_relayout", () => {
      const { xaxis, yaxis } = plot.layout;
      if (xaxis.autorange) zooms.delete(name);
      else zooms.set(name, { "xaxis.range": [...xaxis.range], "yaxis.range": [...yaxis.range] });
    });
  };
  const observer = new MutationObserver(() => document.querySelectorAll(".js-plotly-plot").forEach(follow));
  observer.observe(document.body, { childList: true, subtree: true });
}
