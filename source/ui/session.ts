import {plural} from '../text/format.js';
import {type Job, hasEnded, isWriter} from '../jobs/queue.js';
import type {Watcher} from '../watch/watcher.js';
import type {Row} from '../runs/rows.js';
import type {RunSnapshot, WatchSnapshot} from '../watch/snapshot.js';
import {type Style, caution, plain} from './draw/style.js';
import {type Binding, bindingFor} from './keymap.js';
import type {Screen} from './screen.js';
import {ConfirmScreen} from './screens/confirm.js';
import {helpScreen} from './screens/help.js';
import {describeEnd, jobLook} from './screens/job-text.js';
import {JobsScreen} from './screens/jobs.js';
import {ListScreen} from './screens/list.js';
import {type Key, isCharacter} from './terminal/keys.js';

/** The first run, with its rows from oldest to newest. */
export type Snapshot = Omit<RunSnapshot, 'rows'> & Pick<WatchSnapshot, 'memory' | 'now'> & {rows: Row[]; jobs: Job[]};

export type AppOptions = {readOnly?: boolean; exportsDir?: string};

/** The state of the app: a stack of screens over the list, and a line of news. */
export class Session {
	readonly watcher: Watcher;
	readonly options: AppOptions;
	/** Asks for a new frame. */
	readonly redraw: () => void;
	/** It stays until the next key. */
	message: {text: string; style: Style} | undefined;
	lastKeyAt = Date.now();
	private readonly screens: Screen[];

	constructor(watcher: Watcher, options: AppOptions, redraw: () => void) {
		this.watcher = watcher;
		this.options = options;
		this.redraw = redraw;
		this.screens = [new ListScreen(this)];
		watcher.on('job', job => {
			this.announce(job);
		});
	}

	get snapshot(): Snapshot {
		const {runs: [run], memory, now, jobs} = this.watcher.getSnapshot()!;
		return {...run!, rows: run!.rows.toReversed(), memory, now, jobs: [...jobs]};
	}

	get activeJobs(): Job[] {
		return this.watcher.getSnapshot()!.jobs.filter(job => !hasEnded(job));
	}

	get screen(): Screen {
		return this.screens.at(-1)!;
	}

	open(screen: Screen): void {
		this.screens.push(screen);
	}

	close(screen = this.screen): void {
		if (this.screens.indexOf(screen) > 0) {
			this.screens.splice(this.screens.indexOf(screen), 1);
			screen.close?.();
		}
	}

	closeAll(): void {
		for (const screen of this.screens.toReversed()) {
			this.close(screen);
		}
	}

	say(text: string, style = plain): void {
		this.message = {text, style};
	}

	press(key: Key): void {
		this.message = undefined;
		this.lastKeyAt = Date.now();
		const binding = this.screen.defers?.(key) === true || this.screen.input?.press(key) ? undefined : bindingFor(this.bindings(), key);
		if (binding?.disabled === undefined) {
			binding?.run(key);
		} else {
			this.say(binding.disabled, caution);
		}
	}

	/** The screen's own keys, then those that work everywhere. While a field is typed into, characters are its. */
	bindings(): Binding[] {
		const {screen} = this;
		const isList = this.screens.length === 1;
		const isQuestion = screen instanceof ConfirmScreen;
		const common: Array<Binding | false> = [
			!isQuestion && !this.screens.some(other => other instanceof JobsScreen) && {
				keys: ['J'], help: 'jobs: the queue, results and errors', hint: isList ? 'jobs' : undefined, run: () => {
					this.open(new JobsScreen(this));
				},
			},
			!isList && {
				keys: ['escape'], help: 'go back', hint: 'back', isEssential: true, run: () => {
					this.close();
				},
			},
			!isQuestion && screen.title !== 'help' && {
				keys: ['?'], help: 'this help', hint: 'help', isEssential: isList, run: () => {
					this.open(helpScreen(this.bindings(), isList));
				},
			},
			{
				keys: ['q'], help: 'quit, asking first if a job is writing', hint: isList ? 'quit' : undefined, isEssential: true, run: () => {
					this.quit();
				},
			},
			{
				keys: ['ctrl+c'], help: 'quit; a second one does not ask', run: () => {
					this.quit(true);
				},
			},
		];
		return [...screen.bindings(), ...common.filter(binding => binding !== false)].filter(({keys}) => !screen.input || !isCharacter(keys[0]!));
	}

	private quit(isInsistent = false): void {
		const writers = this.activeJobs.filter(job => isWriter(job));
		const isAsking = this.screen.title === 'quit';
		if (writers.length === 0 || (isAsking && isInsistent)) {
			this.watcher.stop();
		} else if (!isAsking) {
			this.open(new ConfirmScreen(this, {
				title: 'quit',
				question: `Quit, and cancel ${plural(writers.length, 'job')}?`,
				details: writers.map(job => `${job.kind} ${job.subject}`),
				action: 'Quit',
				run: () => {
					this.watcher.stop();
				},
			}));
		}
	}

	private announce(job: Job): void {
		if (hasEnded(job) && !job.isAutomatic && job.kind !== 'diff') {
			const {glyph, style} = jobLook(job);
			this.say(`${glyph} ${job.kind} ${job.subject}: ${describeEnd(job)}`, style);
		}
	}
}
