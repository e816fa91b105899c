import { useEffect, useRef, useState } from "react";
import uPlot from "uplot";

import { compact, show, timeOfDay } from "../format";
import { colorOf, useTheme } from "../theme";

export const mostSeries = 8;

export interface Series {
  label: string;
  values: (number | null)[];
}

const day = 86_400;
const tickSteps = [1, 2, 5, 10, 15, 30, 60, 300, 900, 3600, day / 4, day, 7 * day, 30 * day, 365 * day];
const timeLabels: uPlot.Axis.Values = (_plot, times, _axis, _space, step) =>
  times.map((time) => (step < day ? timeOfDay(1000 * time) : new Date(1000 * time).toLocaleDateString()));

/** Where points are too dense to draw, one between two gaps still needs to be. */
const lonePoints: uPlot.Series.Points.Filter = ({ data }, series, showAll) => {
  const values = Array.from(data[series] ?? []);
  return showAll ? null : [...values.keys()].filter((i) => values[i] != null && (values[i - 1] ?? values[i + 1]) == null);
};

function optionsFor(labels: string[], width: number, height: number): uPlot.Options {
  const axis = { stroke: colorOf("muted"), font: "11px Inter, sans-serif", ticks: { show: false } };
  return {
    width,
    height,
    padding: [10, 24, 0, 0],
    cursor: { y: false, drag: { x: false } },
    scales: {
      x: { range: ({ data: [times] }, first) => [first, Math.max(times[times.length - 1] ?? first, first + 5)] }, // uPlot gives one sample years
      y: { range: (_, least, most) => uPlot.rangeNum(Math.min(least, 0), most > 0 ? most : 1, 0.1, true) },
    },
    axes: [
      { ...axis, size: 28, space: 90, incrs: tickSteps, grid: { show: false }, values: timeLabels },
      { ...axis, size: 46, grid: { stroke: colorOf("line"), width: 1 }, values: (_, values) => values.map(compact) },
    ],
    series: [
      {},
      ...labels.map((label, index) => {
        const color = colorOf(`series-${index % mostSeries}`);
        const value = (_: uPlot, n: number | null) => (n === null ? "" : show(n));
        return { label, value, stroke: color, width: 1.75, points: { size: 4, fill: color, space: 40, filter: lonePoints }, ...(labels.length <= 2 && { fill: `${color}18` }) };
      }),
    ],
  };
}

/** Times are in epoch seconds. */
export function Chart({ times, series, height = 190 }: { times: number[]; series: Series[]; height?: number }) {
  const box = useRef<HTMLDivElement>(null);
  const [plot, setPlot] = useState<uPlot>();
  const [theme, labels] = [useTheme(), series.map(({ label }) => label)];
  useEffect(() => {
    const element = box.current;
    if (!element) return;
    const made = new uPlot(optionsFor(labels, element.clientWidth, height), [[], ...labels.map(() => [])], element);
    const resizing = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height }));
    resizing.observe(element);
    setPlot(made);
    return () => {
      resizing.disconnect();
      made.destroy();
    };
  }, [theme, height, JSON.stringify(labels)]);
  useEffect(() => {
    if (plot?.series.length === series.length + 1 && times.length > 0) plot.setData([times, ...series.map(({ values }) => values)]);
  }, [plot, times, series]);
  return <div ref={box} className={times.length > 0 ? "chart" : "chart waiting"} role="img" aria-label={`A chart of ${labels.join(", ")}`} />;
}
