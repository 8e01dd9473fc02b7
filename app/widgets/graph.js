// Draws the nodes and edges that pyvis built, and reports a click, which pyvis cannot.
export default function ({ data, parentElement, setTriggerValue }) {
  const frame = parentElement.querySelector(".fs-graph");
  const style = getComputedStyle(frame);
  const font = {
    color: style.getPropertyValue("--st-text-color"),
    strokeColor: style.getPropertyValue("--st-background-color"),
    strokeWidth: 4,
    face: style.fontFamily,
  };
  frame.network?.destroy();
  const network = (frame.network = new globalThis.vis.Network(frame, data, {
    physics: false,
    nodes: { font },
    edges: { smooth: false },
    // Without a zoom key, the wheel would trap the page's scrolling.
    interaction: { hover: true, dragNodes: false, zoomView: false, tooltipDelay: 80 },
  }));
  const fit = () => network.fit({ maxZoomLevel: 1.2 });
  fit();
  network.on("resize", fit);
  network.on("hoverNode", () => (frame.style.cursor = "pointer"));
  network.on("blurNode", () => (frame.style.cursor = ""));
  network.on("click", ({ nodes }) => {
    if (nodes.length) setTriggerValue("picked", data.nodes[nodes[0]].handle);
  });
  return () => {
    frame.network?.destroy();
    frame.network = null;
  };
}
