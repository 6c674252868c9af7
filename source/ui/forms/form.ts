import fs from 'node:fs';
import {formatCommandLine} from '../../jobs/command-line.js';
import type {JobRequest} from '../../jobs/queue.js';
import {
	accent, bad, bold, dim,
} from '../draw/style.js';
import {
	type Size, clamp, oneLine, pad, paragraph,
} from '../draw/text.js';
import type {Binding} from '../keymap.js';
import type {Screen} from '../screen.js';
import {ConfirmScreen} from '../screens/confirm.js';
import {Pager} from '../screens/pager.js';
import type {Session} from '../session.js';
import type {Key} from '../terminal/keys.js';
import type {Field} from './field.js';
import {Preview} from './preview.js';
import {TextField} from './text-field.js';

export type Step = {
	name?: string;
	fields: () => Field[];
	/** What is shown below the fields. `review` is the plan or the refusal, and the command line. */
	draw: (context: {width: number; preview: Preview; review: string[]}) => string[];
};

export type FormJob = JobRequest & {destination: string};

export type FormSpec = {
	title: string;
	/** A form has one, a wizard several. */
	steps: Step[];
	/** Asked only while every field is valid. The first is previewed. */
	jobs: () => FormJob[];
	/** Shown in place of the form until what it needs has been read. */
	pending?: () => string | undefined;
	onStart: () => void;
	onClose?: () => void;
};

/** Fields above, and below them what the job would do. */
export class Form implements Screen {
	private readonly session: Session;
	private readonly spec: FormSpec;
	private readonly preview: Preview;
	private pager = new Pager();
	private step = 0;
	private focus = 0;
	private typedAhead: Key[] | undefined;
	/** Enter was pressed before the plan was back, for this command line. */
	private startsWhenPlanned: string | undefined;

	constructor(session: Session, spec: FormSpec) {
		this.session = session;
		this.spec = spec;
		this.typedAhead = spec.pending && [];
		this.preview = new Preview(() => {
			if (this.startsWhenPlanned === JSON.stringify(this.words()) && session.screen === this) {
				this.start();
			}

			this.startsWhenPlanned = undefined;
			session.redraw();
		});
	}

	get title(): string {
		return this.spec.title;
	}

	get corner(): string {
		return this.spec.steps.length > 1 ? `${this.step + 1} of ${this.spec.steps.length}` : '';
	}

	get input(): TextField | undefined {
		const field = this.fields[this.focus];
		return field instanceof TextField ? field : undefined;
	}

	private get fields(): Field[] {
		return this.spec.pending?.() === undefined ? this.spec.steps[this.step]!.fields() : [];
	}

	defers(key: Key): boolean {
		const isDeferred = this.typedAhead !== undefined && !['escape', 'q', 'ctrl+c'].includes(key);
		this.typedAhead?.push(...(isDeferred ? [key] : []));
		return isDeferred;
	}

	/** What was pending has been read, so the keys typed meanwhile now act. */
	resume(): void {
		const keys = this.typedAhead ?? [];
		this.typedAhead = undefined;
		for (const key of keys) {
			if (this.session.screen === this) {
				this.session.press(key);
			}
		}
	}

	bindings(): Binding[] {
		const {fields, input} = this;
		const field = fields[this.focus];
		const isLast = this.step === this.spec.steps.length - 1;
		const isRefused = !this.preview.isStale && !this.preview.allowsStart && this.preview.refusal !== undefined;
		const move = (key: string): void => {
			this.focus = (this.focus + (key === 'up' || key === 'shift+tab' ? -1 : 1) + fields.length) % Math.max(1, fields.length);
		};

		const bindings: Array<Binding | false> = [
			{
				keys: ['enter'],
				help: isLast ? 'start the job' : 'go on',
				hint: isLast ? (isRefused ? 'try again' : 'start') : 'next',
				isEssential: true,
				disabled: this.spec.pending?.() ?? fields.map(({problem}) => problem).find(Boolean),
				run: () => {
					if (isLast) {
						this.start();
					} else {
						this.turn(1);
					}
				},
			},
			fields.length > 1 && {
				keys: ['up', 'down'], help: 'move between the fields', hint: 'field', run: move,
			},
			field !== undefined && !input && {
				keys: ['left', 'right', ' ', 'h', 'l'], help: 'change the choice', hint: 'change', run(key) {
					field.press(key);
				},
			},
			// The field itself takes Tab while there is something to complete.
			{
				keys: ['tab', 'shift+tab'], help: 'complete a path, or move between the fields', hint: input?.options.kind === 'path' ? 'complete' : undefined, run: move,
			},
			{
				keys: ['pagedown', 'pageup'], help: 'scroll the plan', hint: this.pager.position === '' ? undefined : 'more', run: key => {
					this.pager.bindings()[1]!.run(key);
				},
			},
			this.step > 0 && {
				keys: ['escape'], help: 'go back a step, keeping what was typed', hint: 'back', isEssential: true, run: () => {
					this.turn(-1);
				},
			},
		];
		return bindings.filter(binding => binding !== false);
	}

	draw({width, height}: Size): string[] {
		const pending = this.spec.pending?.();
		if (pending !== undefined) {
			return paragraph(pending, width, dim);
		}

		const words = this.words();
		this.preview.follow(words);
		const isRoomy = height >= 12;
		const head = [...this.drawSteps(isRoomy), ...this.drawFields(width, Math.max(1, height - 4), isRoomy)];
		const problem = this.problem();
		const review = words ? [...this.preview.drawSummary(width), ...paragraph(formatCommandLine(words), width, dim, '$ ')] : [];
		const lines = problem === undefined ? this.spec.steps[this.step]!.draw({width, preview: this.preview, review}) : paragraph(problem, width, bad, '✖ ');
		return [...head, ...this.pager.draw({width, height: height - head.length}, () => ({lines}))];
	}

	close(): void {
		this.preview.stop();
		this.spec.onClose?.();
	}

	private drawSteps(isRoomy: boolean): string[] {
		const {steps} = this.spec;
		const trail = steps.map(({name = ''}, index) => index === this.step ? bold(accent(name)) : dim(name)).join(dim(' › '));
		return steps.length > 1 && isRoomy ? [trail, ''] : [];
	}

	private drawFields(width: number, room: number, isRoomy: boolean): string[] {
		const {fields} = this;
		const labelWidth = Math.max(...fields.map(({label}) => label.length)) + 2;
		const lines = fields.map((field, index) => {
			const label = pad(field.label, labelWidth);
			return (index === this.focus ? accent(`▸ ${bold(label)}`) : `  ${label}`) + field.draw(width - labelWidth - 2, index === this.focus);
		});
		const top = clamp(this.focus - room + 1, 0, fields.length);
		return [...lines.slice(top, top + room), ...(isRoomy && fields.length > 0 ? [dim(`  ${oneLine(fields[this.focus]?.hint ?? '')}`), ''] : [])];
	}

	// A later step's field is not held against the user before they have seen it.
	private problem(steps = this.spec.steps.slice(0, this.step + 1)): string | undefined {
		return steps.flatMap(step => step.fields()).map(({problem}) => problem).find(Boolean);
	}

	private words(): string[] | undefined {
		return this.problem(this.spec.steps) === undefined ? this.spec.jobs()[0]!.argv : undefined;
	}

	private turn(steps: number): void {
		this.step += steps;
		this.focus = 0;
		this.pager = new Pager();
		this.startsWhenPlanned = undefined;
	}

	private start(): void {
		const words = this.words();
		const wasRefused = this.startsWhenPlanned === undefined && this.preview.refusal !== undefined && !this.preview.allowsStart;
		// The cause of a refusal may have been put right in another pane.
		this.preview.follow(wasRefused ? undefined : words);
		this.preview.follow(words);
		if (!this.preview.allowsStart) {
			this.startsWhenPlanned = JSON.stringify(words);
			return;
		}

		const jobs = this.spec.jobs();
		const replaced = jobs.filter(job => job.argv.includes('--overwrite') && fs.existsSync(job.destination));
		const run = (): void => {
			this.session.close(this);
			this.spec.onStart();
			for (const job of jobs) {
				this.session.watcher.addJob(job);
			}

		};

		if (replaced.length === 0) {
			run();
		} else {
			this.session.open(new ConfirmScreen(this.session, {
				title: 'overwrite', question: 'Replace what is there? This cannot be undone.', details: replaced.map(job => job.destination), action: 'Overwrite', run,
			}));
		}
	}
}
