import {formatSize, plural} from '../../text/format.js';
import {type Child, runChild} from '../../jobs/child.js';
import {lacksHeadroom} from '../../jobs/queue.js';
import {
	bad, caution, dim, good, plain,
} from '../draw/style.js';
import {drawTable} from '../draw/table.js';
import {paragraph} from '../draw/text.js';

/** What a writer's `--dry-run --json` says. */
export type Plan = {
	tensors: number;
	bytes: number;
	files: Array<{name: string; bytes: number}>;
	memory_needed: number;
	memory_available: number;
	disk_free: number;
	warnings: string[];
	components?: Record<string, string>;
	notes?: string[];
	shares?: number[];
};

// Long enough that typing a path does not start a process for every key.
const debounceMilliseconds = 150;
const filesShown = 6;

/** The plan of a command line, or the reason that it would be refused, as the command itself gives it. */
export class Preview {
	refusalCode: string | undefined;
	plan: Plan | undefined;
	refusal: string | undefined;
	/** The plan or the refusal is still that of an earlier command line. */
	isStale = false;
	private readonly onAnswer: () => void;
	private key: string | undefined;
	private timer: NodeJS.Timeout | undefined;
	private child: Child | undefined;

	constructor(onAnswer: () => void) {
		this.onAnswer = onAnswer;
	}

	/** Whether the job may be started. One that only lacks headroom waits for it. */
	get allowsStart(): boolean {
		return !this.isStale && (this.plan !== undefined || lacksHeadroom(this.refusalCode));
	}

	/** `words` is undefined while the form has no valid command line. */
	follow(words: string[] | undefined): void {
		const key = JSON.stringify(words);
		if (key === this.key) {
			return;
		}

		const delay = this.key === undefined ? 0 : debounceMilliseconds;
		this.stop();
		this.key = key;
		this.isStale = words !== undefined;
		Object.assign(this, words ? {} : {plan: undefined, refusal: undefined});
		this.timer = words && setTimeout(() => {
			void this.ask(words);
		}, delay);
	}

	stop(): void {
		clearTimeout(this.timer);
		this.child?.cancel();
		this.child = undefined;
	}

	/** The answer, and what it costs. */
	drawSummary(width: number): string[] {
		const {plan, refusal, isStale} = this;
		if (refusal !== undefined && !isStale) {
			return [...paragraph(refusal, width, bad, '✖ '), ...(lacksHeadroom(this.refusalCode) ? paragraph('Enter queues it, to start when there is room.', width, plain, '  ') : [])];
		}

		if (!plan) {
			return [dim('◌ planning…')];
		}

		const parts = [`needs ${formatSize(plan.memory_needed)} of ${formatSize(plan.memory_available)} RAM`, `leaves ${formatSize(Math.max(0, plan.disk_free - plan.bytes))} of disk`];
		const costs = parts.join(width < 60 ? '\n' : ' · ');
		const size = `${formatSize(plan.bytes)} in ${plural(plan.files.length, 'file')}${plan.tensors > 0 ? `, ${plural(plan.tensors, 'tensor')}` : ''}`;
		return [
			...(isStale ? [dim('◌ planning…')] : paragraph(size, width, good, '✔ ')),
			...paragraph(costs, width, isStale ? dim : plain, '  '),
			...plan.warnings.flatMap(warning => paragraph(warning, width, caution, '▲ ')),
		];
	}

	drawFiles(width: number): string[] {
		const files = this.plan?.files ?? [];
		const rest = files.slice(files.length > filesShown ? filesShown - 1 : Infinity);
		const others = rest.length > 0 ? [{name: `${plural(rest.length, 'more file')}`, bytes: rest.reduce((sum, {bytes}) => sum + bytes, 0)}] : [];
		const rows = [...files.slice(0, files.length - rest.length), ...others].map(({name, bytes}) => [name, formatSize(bytes).padStart(8)]);
		return drawTable(['file', 'size'], rows, width);
	}

	private async ask(words: string[]): Promise<void> {
		const child = runChild([...words, '--dry-run'], {isUrgent: true});
		this.child = child;
		const {results, error, errorCode} = await child.outcome;
		if (this.child === child) {
			Object.assign(this, {
				plan: error === undefined ? results[0] : undefined, refusal: error, refusalCode: errorCode, isStale: false, child: undefined,
			});
			this.onAnswer();
		}
	}
}
