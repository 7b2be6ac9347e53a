// Draws a lane's trends: a row of verdicts, and a row for each measure, on one time axis.
const chart = document.querySelector("#chart");
const trends = JSON.parse(chart.dataset.trends);
const ROW = 150, STRIP = 50, TIMES = 30, GAP = 46;
const TONES = { passed: "--good", rejected: "--bad", incident: "--bad", error: "--odd" };

const colour = (name) => getComputedStyle(chart).getPropertyValue(name).trim();
// Plotly reads some HTML in its texts.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
// It also takes every time for a local one, whatever its zone.
const local = (at) => new Date(new Date(at) - new Date(at).getTimezoneOffset() * 60_000).toISOString();
const isLate = (at) => new Date(at) - new Date(trends.start) > new Date(trends.end) - new Date(at);

function trace(name, points, axis, y, more) {
  return {
    name, yaxis: axis, x: points.map((point) => local(point.at)), y: points.map(y),
    customdata: points.map((point) => point.run), text: points.map((point) => plain(point.text)),
    mode: "markers", hovertemplate: "%{x}<br>%{text}<extra></extra>", ...more,
  };
}

function tracesOf(series, axis, unscaled) {
  const bad = colour("--bad");
  return [
    trace("limit", series.points, axis, (point) => point.limit, {
      mode: "lines", connectgaps: true, hoverinfo: "skip", hovertemplate: null,
      line: { color: bad, width: 1, dash: "dash", shape: "hv" },
    }),
    trace(plain(series.name), series.points, axis, (point) => point.value, {
      mode: "lines+markers", line: { color: colour("--accent"), width: 1.5 }, marker: { size: 4 },
      hovertemplate: `%{x}<br>%{y:,.4~r} ${plain(series.unit)}<extra></extra>`,
    }),
    // A failure may have no value, so all are marked on an axis of their own.
    trace("failed", series.failures, unscaled, () => 0, {
      marker: { symbol: "line-ns", size: ROW * 0.6, line: { width: 2, color: bad } },
    }),
  ];
}

function draw() {
  const height = STRIP + TIMES + trends.series.length * (ROW + GAP);
  const domain = (top, size) => [Math.max(0, 1 - (top + size) / height), 1 - top / height];
  const grid = { gridcolor: colour("--line"), linecolor: colour("--line"), zeroline: false };
  const last = `y${trends.series.length + 1}`.replace(/^y1$/, "y");
  const layout = {
    height: height + 70, margin: { l: 64, r: 8, t: 30, b: 40 }, showlegend: false, hovermode: "closest",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a swipe scrolls the page
    paper_bgcolor: "transparent", plot_bgcolor: "transparent",
    font: { color: colour("--muted"), family: "system-ui, sans-serif" },
    xaxis: { ...grid, type: "date", range: [local(trends.start), local(trends.end)], anchor: last, showspikes: true, spikemode: "across", spikethickness: 1 },
    yaxis: { domain: domain(0, STRIP), visible: false, fixedrange: true },
    annotations: [], shapes: [],
  };
  const data = Object.entries(trends.checks).map(([verdict, points]) =>
    trace(verdict, points, "y", () => 0, {
      marker: { symbol: "line-ns", size: verdict === "passed" ? 12 : 24, line: { width: 3, color: colour(TONES[verdict] ?? "--warn") } },
      hovertemplate: `%{x}<br>${verdict}. %{text}<extra></extra>`,
    }));
  if (trends.series.length > 2) { // the axis at the bottom is then out of sight
    layout.xaxis2 = { type: "date", matches: "x", overlaying: "x", anchor: "y", tickmode: "auto", showgrid: false };
    data.push({ x: [], y: [], xaxis: "x2", yaxis: "y" });
  }
  trends.series.forEach((series, index) => {
    const rows = domain(STRIP + TIMES + GAP + index * (ROW + GAP), ROW);
    layout[`yaxis${index + 2}`] = { ...grid, domain: rows, fixedrange: true, nticks: 5, tickformat: ",.6~r", range: series.span, visible: series.points.some((point) => point.value !== null) };
    layout.annotations.push({
      text: plain(`${series.gate && `${series.gate}: `}${series.name}${series.unit && `, ${series.unit}`}`), font: { color: colour("--ink") },
      xref: "paper", yref: "paper", x: 0, y: rows[1], xanchor: "left", yanchor: "bottom", showarrow: false,
    });
    const unscaled = trends.series.length + index + 2;
    layout[`yaxis${unscaled}`] = { overlaying: `y${index + 2}`, range: [-1, 1], visible: false, fixedrange: true };
    data.push(...tracesOf(series, `y${index + 2}`, `y${unscaled}`));
  });
  for (const change of trends.changes) {
    const x = local(change.at);
    layout.shapes.push({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: colour("--odd"), width: 1, dash: "dot" } });
    layout.annotations.push({ text: plain(change.text.slice(-30)), x, xanchor: isLate(change.at) ? "right" : "left", yref: "paper", y: 1, yanchor: "bottom", showarrow: false, font: { color: colour("--odd") } });
  }
  return Plotly.react(chart, data, layout, { displayModeBar: false, responsive: true });
}

draw().then(() => chart.on("plotly_click", ({ points: [{ customdata: run }] }) => run && location.assign(`/runs/${run}`)));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
