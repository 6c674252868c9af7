import {type Statistics, readStatistics} from '../../state/records.js';
import type {Row} from '../../runs/rows.js';
import {
	bad, dim, inverse, plain,
} from '../draw/style.js';
import {type Size, paragraph} from '../draw/text.js';
import type {TextField} from '../forms/text-field.js';
import {Inspection} from '../inspection.js';
import type {Binding} from '../keymap.js';
import type {Screen} from '../screen.js';
import type {Session} from '../session.js';
import {filesPage, overviewPage, tensorsPage} from './details-pages.js';
import {type Page, Pager} from './pager.js';
import {Search} from './search.js';

const tabs = ['Overview', 'Files', 'Tensors'];

/** Everything that is known of one checkpoint. It follows the checkpoint as it is written and verified. */
export class DetailsScreen implements Screen {
	private readonly session: Session;
	private readonly pagers = tabs.map(() => new Pager());
	private readonly search = new Search();
	private row: Row;
	private tab = 0;
	private inspection: Inspection | undefined;
	private statistics: Statistics | undefined;
	private loaded: {metadata?: unknown; status?: string} = {};
	private version = 0;

	constructor(session: Session, row: Row) {
		this.session = session;
		this.row = row;
	}

	get title(): string {
		return this.row.save.name;
	}

	get corner(): string {
		return this.pagers[this.tab]!.position;
	}

	get input(): TextField | undefined {
		return this.search.input;
	}

	bindings(): Binding[] {
		return [
			...(this.tab === 2 ? this.search.bindings() : []),
			{
				keys: ['left', 'right', 'tab', 'shift+tab', 'h', 'l'], help: 'overview, files or tensors', hint: this.search.isTyping ? undefined : 'page', run: key => {
					this.search.isTyping = false;
					this.tab = (this.tab + (['left', 'shift+tab', 'h'].includes(key) ? 2 : 1)) % tabs.length;
				},
			},
			this.search.opener('search the tensors', 'search', () => {
				this.tab = 2;
			}),
			...this.pagers[this.tab]!.bindings(),
		];
	}

	draw({width, height}: Size): string[] {
		const present = this.session.snapshot.rows.find(({save}) => save.path === this.row.save.path);
		this.row = present ?? this.row;
		this.load();
		const strip = tabs.map((tab, index) => index === this.tab ? inverse(`▸${tab} `) : ` ${tab} `).join(' ');
		const head = [strip, ...(present ? [] : [bad('It is no longer in the run.')]), ...(height >= 12 ? [''] : [])];
		const version = this.tab === 0 ? undefined : `${this.version} ${this.search.draw(width)}`;
		return [...head, ...this.pagers[this.tab]!.draw({width, height: height - head.length}, () => this.page(width), version)];
	}

	close(): void {
		this.inspection?.cancel();
	}

	private page(width: number): Page {
		const {value, error} = this.inspection!;
		if (this.tab === 0) {
			return overviewPage(this.row, value, this.session.snapshot, width);
		}

		if (!value) {
			return {lines: paragraph(error ?? 'Reading the metadata…', width, error === undefined ? dim : plain)};
		}

		return this.tab === 1 ? filesPage(value, this.row, width) : tensorsPage(value, this.statistics, this.search, width);
	}

	private load(): void {
		const {save: {path, metadata}, status} = this.row;
		const changed = (): void => {
			this.version++;
			this.session.redraw();
		};

		if (!this.inspection || metadata !== this.loaded.metadata) {
			this.inspection?.cancel();
			this.inspection = new Inspection([path, '--tensors'], changed);
		}

		if ((status !== this.loaded.status || metadata !== this.loaded.metadata) && metadata?.sources[0] !== undefined) {
			void readStatistics(metadata.sources[0]).catch(() => undefined).then(statistics => {
				this.statistics = statistics;
				changed();
			});
		}

		this.loaded = {metadata, status};
	}
}
