import {scanCurves} from '#source/saves/metrics.js';

/** The points of the log that a trainer keeps with a save, by name. Those of a later attempt replace the earlier. */
export function readCurves(save) {
	const curves = {};
	scanCurves(save, (name, step, value) => {
		curves[name] ??= [];
		while (curves[name].at(-1)?.[0] >= step) {
			curves[name].pop();
		}

		curves[name].push([step, value]);
	});
	return curves;
}
