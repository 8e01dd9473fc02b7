const SPOKE = { from: 18, to: 142 }; // where a name lies, outward from its node

// Names that point away from the centre can't run into each other.
function drawSpokes(context, nodes, font) {
  Object.assign(context, { font: `15px ${font.face}`, textBaseline: "middle", lineJoin: "round" });
  Object.assign(context, { fillStyle: font.color, strokeStyle: font.strokeColor, lineWidth: font.strokeWidth });
  for (const { x, y, spoke } of nodes.filter((node) => node.spoke)) {
    const side = x < 0 ? -1 : 1; // on the left a name is turned over, so that it reads upright
    context.save();
    context.translate(x, y);
    context.rotate(Math.atan2(side * y, side * x));
    context.textAlign = side < 0 ? "right" : "left";
    context.strokeText(spoke, side * SPOKE.from, 0, SPOKE.to - SPOKE.from);
    context.fillText(spoke, side * SPOKE.from, 0, SPOKE.to - SPOKE.from);
    context.restore();
  }
}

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
  network.on("afterDrawing", (context) => drawSpokes(context, data.nodes, font));
  const fit = () => {
    network.fit({ maxZoomLevel: 1.2 });
    if (!data.nodes.some((node) => node.spoke)) return;
    // The library knows nothing of those names, so leave room for the whole outer ring.
    const scale = Math.min(frame.clientWidth, frame.clientHeight) / (2 * data.reach);
    network.moveTo({ position: { x: 0, y: 0 }, scale });
  };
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
