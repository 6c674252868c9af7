import prettyBytes from 'pretty-bytes';

/** Escapes what a terminal would obey: file names may hold escape codes, line breaks or bidirectional overrides. */
export function printable(text: string): string {
	return text.replaceAll(/[\p{Cc}\u2028\u2029\u202A-\u202E\u2066-\u2069]/gu, character => {
		const code = character.codePointAt(0)!;
		const digits = code.toString(16).padStart(2, '0');
		return code < 256 ? String.raw`\x${digits}` : String.raw`\u{${digits}}`;
	});
}

/** 1048576 as `1,048,576`. toLocaleString would load megabytes of locale data. */
export function grouped(value: number): string {
	return String(value).replaceAll(/\B(?=(\d{3})+$)/g, ',');
}

export function plural(count: number, noun: string): string {
	return `${grouped(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function formatSize(bytes: number): string {
	return prettyBytes(bytes, {binary: true});
}

export function formatDuration(seconds: number): string {
	if (seconds < 90) {
		return `${Math.ceil(seconds)} s`;
	}

	return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function formatShape(shape: readonly number[]): string {
	return `[${shape.join(', ')}]`;
}

/** `a, b, c and 4 more` */
export function listSome(items: ReadonlyArray<string | number>, most = 4): string {
	const shown = items.slice(0, most).join(', ');
	return items.length > most ? `${shown} and ${grouped(items.length - most)} more` : shown;
}

/** Orders `layers.2` before `layers.10`, the same way in every locale. */
export function compareNaturally(a: string, b: string): number {
	const left = a.split(/(\d+)/);
	const right = b.split(/(\d+)/);
	for (let index = 0; index < Math.min(left.length, right.length); index++) {
		const [x, y] = [left[index]!, right[index]!];
		if (x !== y) {
			return (index % 2 === 1 ? Number(x) - Number(y) : 0) || (x < y ? -1 : 1);
		}
	}

	return left.length - right.length;
}

/** A series in at most `width` cells. Each shows the largest value of its stretch, so that no spike is lost. */
export function sparkline(values: ReadonlyArray<number | null>, width: number): string {
	const bars = '▁▂▃▄▅▆▇█';
	const peaks = Array.from({length: Math.min(width, values.length)}, () => -Infinity);
	for (const [index, value] of values.entries()) {
		const cell = Math.floor(index * peaks.length / values.length);
		peaks[cell] = Math.max(peaks[cell]!, value ?? Number.NaN);
	}

	const finite = peaks.filter(peak => Number.isFinite(peak));
	const [low, high] = [Math.min(...finite), Math.max(...finite)];
	const levelOf = (peak: number): number => Math.round((peak - low) / ((high - low) || 1) * (bars.length - 1));
	return peaks.map(peak => Number.isFinite(peak) ? bars[levelOf(peak)] : '✖').join('');
}

// A JSON string is a Python string too.
export const pythonString = (text: string): string => JSON.stringify(text);
