// How a row's status, an age and a number read, in the app and in the commands alike.
import {labelOf} from '../core/errors.js';
import {basename, dirname} from '../storage/location.js';
import type {Trouble} from './logs/run-log.js';
import {type Row, couldBeGood, isGood} from './rows.js';
import {type Save, isResumable, lacksOf} from './save.js';
import {type Status, isDamaged, isUnfinished, problemsOf} from './status.js';

export const glyphs: Record<Status, string> = {
	writing: '◌',
	stalled: '▲',
	husk: '∅',
	unchecked: '○',
	queued: '◦',
	verifying: '◐',
	ok: '✔',
	corrupt: '✖',
	'non-finite': '✖',
};

export const statusWord = (status: Status): string => status === 'husk' ? 'weights removed' : status;

const pinWords = {kept: 'pinned', stale: 'an older save is pinned'};

/** `ok, checksums match · pinned`. `worldSize` is the run's, since an unfinished save may not yet say its own. */
export function describeRow(row: Row, worldSize?: number, room = Infinity): string {
	const notes = notesOn(row);
	const text = [describeStatus(row, worldSize), ...notes].join(' · ');
	// In a narrow column, a note such as `diverged` matters more than how the save was checked.
	return row.status === 'ok' && text.length > room ? ['ok', ...notes].join(' · ') : text;
}

function notesOn(row: Row): string[] {
	const {save, status, pin, partialCopy} = row;
	const isSound = !isUnfinished(status) && !isDamaged(status) && status !== 'husk';
	return [
		partialCopy && `half copied? ${partialCopy}`,
		row.anomaly,
		row.trouble && (row.trouble.kind === 'diverged' ? 'diverged' : 'during a spike'),
		row.isBest && 'best',
		pin && pinWords[pin],
		save.isPin && 'only its pin is left',
		row.isAbandoned && 'earlier attempt',
		save.metadata?.isAdapter && 'adapter',
		save.metadata?.quantisation,
		isSound && !partialCopy && isResumable(save) === false && 'weights only',
		save.isLink && 'link',
		save.metadata?.details?.tag,
	].filter(note => typeof note === 'string').filter(note => note !== '');
}

/** What a verdict of `ok` rests on. One that has read no tensor has no norm. */
export function describeEvidence({evidence, norm}: {evidence: string; norm: number | null}): string {
	if (evidence !== 'structure') {
		return 'checksums match';
	}

	return norm === null ? 'files complete' : 'complete, no NaN';
}

function describeStatus({save, status, isAbandoned, progress = 0}: Row, worldSize: number | undefined): string {
	if (isUnfinished(status)) {
		const ranks = save.fileSummary?.ranks ?? 0;
		// An earlier attempt may have had another number of ranks.
		const expected = save.metadata?.worldSize ?? (isAbandoned ? undefined : worldSize) ?? 0;
		return ranks > 0 && ranks <= expected ? `${status}, ${ranks} of ${expected} ranks` : status;
	}

	if (isDamaged(status)) {
		return `${status}: ${damagedPartOf(save, status)}`;
	}

	const details: Partial<Record<Status, string>> = {
		ok: save.verdict && `, ${describeEvidence(save.verdict)}`,
		verifying: ` ${Math.floor(progress * 100)}%`,
		unchecked: save.metadata?.error === undefined ? '' : `: ${save.metadata.error}`,
	};
	return statusWord(status) + (details[status] ?? '');
}

function damagedPartOf(save: Save, status: Status): string | undefined {
	const {file, tensor} = save.verdict?.problems[0] ?? {};
	return (status === 'corrupt' ? file && labelOf(file) : tensor) ?? problemsOf(save)[0];
}

/** A save's name. That of a pin has its directory too, since the run no longer has it: `run-kept/step_200`. */
export const nameWithPlace = ({name, path, isPin}: Save): string => isPin ? `${basename(dirname(path))}/${name}` : name;

/** Why a save was not chosen, as a sentence. */
export function whyPassedOver({save, partialCopy, ruin}: Row): string {
	const [problem = ruin && `${ruin}.`] = problemsOf(save);
	if (problem !== undefined || partialCopy !== undefined) {
		return problem ?? `it seems to be half copied, since ${partialCopy}.`;
	}

	const lacks = lacksOf(save) ?? [];
	return lacks.length > 0
		? `training cannot resume from it, since it lacks ${lacks.join(' and ')}.`
		: 'it holds no complete checkpoint.';
}

/** Names the last good save to one who asks for a save that is unusable, or was made after the run went wrong. */
export function adviseAgainst(row: Row, lastGood: Row | undefined): string | undefined {
	const good = lastGood?.save;
	const place = good?.isPin ? `pinned as ${good.path}, which \`ckptop restore\` copies back` : good?.name;
	const subject = isGood(row) ? `${row.save.name} verifies, but` : row.save.name;
	const advice = good ? `The last good save before that is ${place}.` : 'No good save is known from before that.';
	if (row.trouble) {
		return `${subject} comes after the trouble: ${describeTrouble(row.trouble)}. ${advice}`;
	}

	const isUsable = couldBeGood(row) && !isUnfinished(row.status);
	if (isUsable && row.suspicion !== undefined) {
		const {anomaly, suspicion} = row;
		const fault = anomaly === undefined ? `comes after the trouble: ${suspicion}` : `is odd: ${anomaly}`;
		return `${subject} ${fault}. ${advice}`;
	}

	if (isUsable && row.isAbandoned) {
		return `${subject} was left by an earlier attempt.${good ? ` The last good save is ${place}.` : ''}`;
	}

	return good && !isUsable ? `The last good save is ${place}.` : undefined;
}

/** `the loss spiked from 1.60 to 5.60 at step 420` */
export function describeTrouble({kind, metric, step, endStep, level, peak}: Trouble): string {
	const subject = metric === 'loss' ? 'the loss' : 'the gradient norm';
	if (!Number.isFinite(peak)) {
		return `${subject} ${endStep === undefined ? 'is not finite since' : 'was not finite at'} step ${step}`;
	}

	const rise = `from ${formatNumber(level, 3)} to ${formatNumber(peak, 3)}`;
	const ending = endStep === undefined ? '' : `, and was back by step ${endStep}`;
	return kind === 'diverged'
		? `${subject} has risen ${rise} since step ${step}, and stays high`
		: `${subject} spiked ${rise} at step ${step}${ending}`;
}

/** `2.50 steps/s`, or `12.0 s/step` for a slow run. */
export function formatSpeed(stepsPerSecond: number): string {
	return stepsPerSecond >= 1
		? `${formatNumber(stepsPerSecond, 3)} steps/s`
		: `${formatNumber(1 / stepsPerSecond, 3)} s/step`;
}

/** `now`, `4m`, `3h`, `2d`. Never seconds, which would redraw the screen every second. */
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

/** A fixed number of significant digits, with an exponent for very large and very small values. */
export function formatNumber(value: number | null | undefined, digits = 5): string {
	if (value === null || value === undefined) {
		return '';
	}

	if (value === 0) {
		return '0';
	}

	const size = Math.abs(value);
	return size < 1e-3 || size >= 10 ** digits ? value.toExponential(2) : value.toPrecision(digits);
}
