import {grouped, plural, printable} from '../../text/format.js';
import {resultsOf} from '../../jobs/child.js';
import type {Job} from '../../jobs/queue.js';
import {formatNumber} from '../../runs/wording.js';
import {bar} from '../draw/charts.js';
import {type Column, layOut} from '../draw/columns.js';
import {
	bold, caution, dim, good, plain,
} from '../draw/style.js';
import {type Size, largest, paragraph} from '../draw/text.js';
import type {TextField} from '../forms/text-field.js';
import type {Binding} from '../keymap.js';
import type {Screen} from '../screen.js';
import {describeJob, jobLook} from './job-text.js';
import {type Page, Pager} from './pager.js';
import {Search} from './search.js';

type Change = {name: string; equal: boolean; relative_l2: number | null; max_abs: number | null};

type Comparison = {
	equal: boolean; compared: number; only_in_a: string[]; only_in_b: string[]; mismatched: Array<{name: string; a: string; b: string}>; tensors: Change[];
};

const barWidth = 16;

/** Which tensors moved between two checkpoints, and how far. */
export class DiffScreen implements Screen {
	readonly close: (() => void) | undefined;
	private readonly getJob: () => Job;
	private readonly pager = new Pager();
	private readonly search = new Search();

	constructor(job: Job | (() => Job), onClose?: () => void) {
		this.getJob = typeof job === 'function' ? job : () => job;
		this.close = onClose;
	}

	private get job(): Job {
		return this.getJob();
	}

	get title(): string {
		return `diff ${this.job.subject}`;
	}

	get corner(): string {
		return this.pager.position;
	}

	get input(): TextField | undefined {
		return this.search.input;
	}

	bindings(): Binding[] {
		return [...this.search.bindings(), ...this.pager.bindings(), this.search.opener('search the tensors', 'search')];
	}

	draw(size: Size): string[] {
		const comparison = resultsOf<Comparison>(this.job)[0];
		if (!comparison) {
			const {glyph, style} = jobLook(this.job);
			return paragraph(describeJob(this.job), size.width, style, `${glyph} `);
		}

		return this.pager.draw(size, width => this.page(comparison, width), this.search.draw(size.width));
	}

	private page({equal, compared, only_in_a, only_in_b, mismatched, tensors}: Comparison, width: number): Page {
		const changed = tensors.filter(change => !change.equal).length;
		const summary = equal ? good(`✔ all ${plural(compared, 'tensor')} are equal`) : bold(`${grouped(changed)} of ${plural(compared, 'tensor')} differ`);
		const oddities = [
			...only_in_a.map(name => `${name} is only in the first`),
			...only_in_b.map(name => `${name} is only in the second`),
			...mismatched.map(({name, a, b}) => `${name} is ${a}, then ${b}`),
		];
		const shown = this.search.narrow(tensors, ({name}) => name);
		const most = largest(tensors.map(change => change.relative_l2 ?? 0));
		const hasBars = width >= 76;
		const {header, line} = layOut(columns, shown, width - (hasBars ? barWidth + 2 : 0));
		return {
			head: [this.search.isActive ? this.search.draw(width) : summary, header],
			lines: [
				...this.search.narrow(oddities, text => text).map(text => () => caution(`▲ ${printable(text)}`)),
				...shown.map(change => () => line(change) + (hasBars ? `  ${bar((change.relative_l2 ?? most) / most, barWidth)}` : '')),
			],
		};
	}
}

const style = ({equal}: Change) => equal ? dim : plain;

// JSON has null where the change is not a finite number.
const columns: Array<Column<Change>> = [
	{
		title: 'TENSOR', cell: ({name}) => name, least: 24, cut: 'start', style,
	},
	{
		title: 'REL. L2', cell: change => change.equal ? 'equal' : formatNumber(change.relative_l2, 3) || 'n/a', width: 8, style,
	},
	{
		title: 'LARGEST', cell: change => change.equal ? '' : formatNumber(change.max_abs, 3) || 'n/a', width: 8, dropOrder: 1,
	},
];
