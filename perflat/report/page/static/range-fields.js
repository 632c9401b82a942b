// The fields From and To.

import { useLayoutEffect, useRef } from "preact/hooks";
import { html } from "perflat/widgets";

export function RangeFields({ clock, range, setRange }) {
  const fields = [useRef(), useRef()];
  const times = clock.timesOf(range);
  // Only a changed value is set, since that would undo the selection of a field that Tab has just reached.
  const show = () =>
    fields.forEach(({ current }, edge) => current.valueAsNumber === times[edge] / 1e6 || (current.value = times[edge] / 1e6));
  useLayoutEffect(show, times);

  /** From may pass To while To is still to be typed. If the user stops there, the other edge gives way. */
  const commit = (isFinal) => {
    const typed = fields.map(({ current }) => current.valueAsNumber * 1e6);
    const isChanged = typed.map((time, edge) => Math.abs(time - times[edge]) > 0.5);
    if (typed.some(Number.isNaN) || !isChanged.includes(true)) return isFinal && show();
    if (typed[0] >= typed[1] && !isFinal) return;
    if (typed[0] >= typed[1] && isChanged.includes(false)) typed[isChanged.indexOf(false)] = isChanged[0] ? clock.wall : 0;
    const wanted = clock.rangeBetween(...typed);
    if (clock.write(wanted) === clock.write(range ?? clock.whole)) show();
    setRange(wanted);
  };
  const onBlur = ({ relatedTarget }) => commit(!fields.some(({ current }) => current === relatedTarget));
  const onKeyDown = ({ key }) => key === "Enter" && commit(true);
  const field = (label, edge) =>
    html`<label>${label} <input type="number" step="any" aria-label=${label} ref=${fields[edge]} onBlur=${onBlur} onKeyDown=${onKeyDown} /> s</label>`;
  return [field("From", 0), field("To", 1)];
}
