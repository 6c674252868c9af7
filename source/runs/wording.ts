import {labelOf} from '../checkpoint/errors.js';
import type {Row} from './rows.js';
import type {Save} from './save.js';
import {
	type Status, isDamaged, isUnfinished, problemsOf,
} from './status.js';

export const glyphs: Record<Status, string> = {
	writing: '◌', stalled: '▲', husk: '∅', unchecked: '○', queued: '◦', verifying: '◐', ok: '✔', corrupt: '✖', 'non-finite': '✖',
};

/** `ok, sha256 · pinned`. `worldSize` is the run's, since an unfinished save may not yet say its own. */
export function describeRow(row: Row, worldSize?: number): string {
	const pin = {kept: 'pinned', stale: 'an older save is pinned', none: undefined}[row.pin ?? 'none'];
	const {tag} = row.save.metadata?.details ?? {};
	return [describeStatus(row, worldSize), row.anomaly, pin, row.save.isLink ? 'link' : undefined, typeof tag === 'string' ? tag : undefined].filter(Boolean).join(' · ');
}

function describeStatus({save, status, progress = 0}: Row, worldSize: number | undefined): string {
	if (isUnfinished(status)) {
		const ranks = save.fileSummary?.ranks ?? 0;
		const expected = save.metadata?.worldSize ?? worldSize ?? 0;
		return ranks > 0 && ranks <= expected ? `${status}, ${ranks} of ${expected} ranks` : status;
	}

	if (isDamaged(status)) {
		return `${status}: ${culpritOf(save, status)}`;
	}

	const details: Partial<Record<Status, string | undefined>> = {
		ok: `, ${save.verdict?.evidence}`,
		verifying: ` ${Math.floor(progress * 100)}%`,
		husk: ', weights rotated away',
		unchecked: save.metadata?.error === undefined ? '' : `: ${save.metadata.error}`,
	};
	return status + (details[status] ?? '');
}

function culpritOf(save: Save, status: Status): string | undefined {
	const {file, tensor} = save.verdict?.problems[0] ?? {};
	return (status === 'corrupt' ? file && labelOf(file) : tensor) ?? problemsOf(save)[0];
}

/** `now`, `4m`, `3h`, `2d`. Never seconds, which would keep the screen busy. */
export function formatAge(milliseconds: number): string {
	const minutes = Math.floor(milliseconds / 60_000);
	if (minutes < 100) {
		return minutes < 1 ? 'now' : `${minutes}m`;
	}

	return minutes < 48 * 60 ? `${Math.round(minutes / 60)}h` : `${Math.round(minutes / 1440)}d`;
}

export function formatAgo(milliseconds: number): string {
	return milliseconds < 60_000 ? 'just now' : `${formatAge(milliseconds)} ago`;
}

/** About five digits, whatever the size. */
export function formatNumber(value: number | null | undefined, digits = 5): string {
	if (value === null || value === undefined) {
		return '';
	}

	const size = Math.abs(value);
	return size !== 0 && (size < 1e-3 || size >= 10 ** digits) ? value.toExponential(2) : value.toPrecision(size === 0 ? 1 : digits);
}
