import {grouped, printable} from '../../text/format.js';
import {isBad} from '../../runs/status.js';
import type {Row} from '../../runs/rows.js';
import {describeRow} from '../../runs/wording.js';
import {layOut} from '../draw/columns.js';
import {indent, panel} from '../draw/panel.js';
import {
	accent, bad, bold, dim, inverse, plain, statusStyles,
} from '../draw/style.js';
import {
	type Size, pad, paragraph, spread,
} from '../draw/text.js';
import type {TextField} from '../forms/text-field.js';
import type {Binding} from '../keymap.js';
import type {Screen} from '../screen.js';
import type {Session} from '../session.js';
import {Cursor} from './cursor.js';
import {drawHeader} from './header.js';
import {checkpointActions} from './list-actions.js';
import {listColumns, orders} from './list-columns.js';
import {drawSide} from './list-side.js';
import {pageScreen} from './pager.js';
import {Search} from './search.js';

// After this long with no key, a cursor that keeps new arrivals out of view goes back to the top.
const unattendedMilliseconds = 300_000;
const widthForSide = 136;

/** The run's checkpoints, live. */
export class ListScreen implements Screen {
	private readonly session: Session;
	private readonly search = new Search();
	private readonly cursor = new Cursor(() => this.rows(), ({save}) => save.path);
	private marks = new Set<string>();
	private order = 0;
	private cache: {from: unknown; key: string; rows: Row[]} | undefined;

	constructor(session: Session) {
		this.session = session;
	}

	get input(): TextField | undefined {
		return this.search.input;
	}

	bindings(): Binding[] {
		const row = this.cursor.item;
		const marked = this.marked();
		const [first, second] = checkpointActions(this.session, {
			row, targets: marked.length > 0 || !row ? marked : [row], unmark: () => {
				this.marks = new Set();
			},
		});
		const bindings: Binding[] = [
			...this.cursor.bindings(),
			...first,
			{
				keys: [' '], help: 'mark; an action takes the marks, else this row', hint: 'mark', disabled: row ? undefined : 'There is nothing to mark.', run: () => {
					if (!this.marks.delete(row!.save.path)) {
						this.marks.add(row!.save.path);
					}

					this.cursor.move(1);
				},
			},
			...second.slice(0, 1),
			this.search.opener('filter by name or status', 'filter'),
			...second.slice(1),
			{
				keys: ['o'], help: 'change the order', hint: 'order', run: () => {
					this.order = (this.order + 1) % orders.length;
					this.session.say(`Order: ${orders[this.order]!.name}`);
				},
			},
			{
				keys: ['!'], help: 'every alert, in full', run: () => {
					this.session.open(pageScreen('alerts', width => ({lines: this.alertLines(width)})));
				},
			},
			{
				keys: ['escape'], help: 'clear the filter, then the marks', run: () => {
					this.marks = new Set();
				},
			},
		];
		return [...this.search.bindings(), ...(this.search.isTyping ? this.cursor.bindings() : bindings)];
	}

	draw({width, height}: Size, hasPanels: boolean): string[] {
		const {snapshot, options} = this.session;
		const header = indent(drawHeader(snapshot, {width: width - 2, height}, options.readOnly));
		const room = height - header.length;
		if (!hasPanels) {
			const hasSummary = this.search.isActive || ((this.marked().length > 0 || this.order > 0 || this.rows().length >= room) && room > 6);
			const {lines, filter, summary} = this.drawRows({width: width - 2, height: room - Number(hasSummary)});
			const filled = Array.from({length: room - 1}, (_, row) => lines[row] ?? '');
			return [...header, ...indent(hasSummary ? [...filled, spread(filter, summary, width - 2)] : lines)];
		}

		const sideWidth = width >= widthForSide && snapshot.rows.length > 0 ? Math.min(64, Math.floor(width * 0.34)) : 0;
		const {lines, filter, summary} = this.drawRows({width: width - sideWidth - 2, height: room - 2});
		const list = panel({title: bold(accent('checkpoints')), footer: filter, footnote: summary}, lines, {width: width - sideWidth, height: room});
		const side = sideWidth > 0 ? drawSide(this.cursor.item, snapshot, snapshot.jobs, {width: sideWidth, height: room}) : [];
		return [...header, ...list.map((line, row) => line + (side[row] ?? ''))];
	}

	private drawRows({width, height}: Size): {lines: string[]; filter: string; summary: string} {
		const {snapshot, lastKeyAt} = this.session;
		const filter = this.search.isActive ? this.search.draw(Math.floor(width / 2)) : '';
		if (snapshot.rows.length === 0) {
			const text = snapshot.problem === undefined ? `Waiting for the first checkpoint in ${snapshot.root}` : `Waiting for ${snapshot.root}, which ${snapshot.problem}.`;
			return {lines: ['', ...paragraph(text, width - 1, plain, ' ◌ ')], filter, summary: ''};
		}

		if (snapshot.now - lastKeyAt > unattendedMilliseconds && this.order === 0 && this.cursor.view(height - 1).top > 0) {
			this.cursor.move(-Infinity);
		}

		const {items, top, count} = this.cursor.view(height - 1);
		const current = this.cursor.item;
		const {header, line} = layOut(listColumns(snapshot, width), items, width - 4);
		const lines = items.map(row => {
			const mark = this.marks.has(row.save.path) ? '●' : ' ';
			const tint = isBad(row.status) ? statusStyles[row.status] : plain;
			return row === current ? inverse(tint(pad(`▸${mark} ${line(row, true)}`, width))) : ` ${accent(mark)} ${line(row)}`;
		});
		const marked = this.marked().length;
		const position = count > items.length ? `${top + 1}-${top + items.length} of ${grouped(count)}` : `${count} of ${grouped(snapshot.rows.length)}`;
		const metadata = [marked > 0 && accent(`${marked} marked`), this.order > 0 && orders[this.order]!.name, dim(position)];
		return {lines: [`   ${header}`, ...(count === 0 ? [dim('   Nothing matches.')] : lines)], filter, summary: metadata.filter(Boolean).join(dim(' · '))};
	}

	private rows(): Row[] {
		const {rows: from, worldSize} = this.session.snapshot;
		const key = `${this.order} ${this.search.field.value}`;
		if (this.cache?.from !== from || this.cache.key !== key) {
			const {compare} = orders[this.order]!;
			const matching = this.search.narrow(this.order === 1 ? from : from.toReversed(), row => `${printable(row.save.name)} ${describeRow(row, worldSize)}`);
			this.cache = {from, key, rows: compare ? matching.toSorted(compare) : matching};
		}

		return this.cache.rows;
	}

	/** Oldest first, whether or not the filter shows them. */
	private marked(): Row[] {
		return this.session.snapshot.rows.filter(({save}) => this.marks.has(save.path));
	}

	private alertLines(width: number): string[] {
		const {alerts} = this.session.snapshot;
		return alerts.length > 0 ? alerts.flatMap(({message}) => paragraph(message, width, bad, '▲ ')) : [dim('Nothing is wrong.')];
	}
}
