import {type Size, clamp} from '../draw/text.js';
import {type Binding, movement} from '../keymap.js';
import type {Screen} from '../screen.js';

/** `head` stays put. A line may be a function, so that of 60,000 only those in view are ever drawn. */
export type Page = {head?: string[]; lines: Array<string | (() => string)>};

/** Scrolls through a page. The page is made again only when the width or `version` changes. */
export class Pager {
	/** Such as `21-40 of 300`; empty if it all fits. */
	position = '';
	private top = 0;
	private height = 1;
	private page: Page & {key: string} = {key: '', lines: []};

	bindings(): Binding[] {
		return movement(lines => {
			this.scroll(lines);
		}, this.height - 1, this.position === '' ? undefined : 'scroll');
	}

	scroll(lines: number): void {
		this.top = clamp(this.top + lines, 0, this.page.lines.length - this.height);
	}

	draw({width, height}: Size, make: (width: number) => Page, version?: string): string[] {
		const key = `${width} ${version}`;
		this.page = version !== undefined && key === this.page.key ? this.page : {...make(width), key};
		const {head = [], lines} = this.page;
		this.height = Math.max(1, height - head.length);
		this.scroll(0);
		this.position = lines.length > this.height ? `${this.top + 1}-${this.top + this.height} of ${lines.length}` : '';
		return [...head, ...lines.slice(this.top, this.top + this.height).map(line => typeof line === 'string' ? line : line())];
	}
}

/** A screen that is one page. Without `version`, it is made afresh for every frame. */
export function pageScreen(title: string, make: (width: number) => Page, version?: () => string): Screen {
	const pager = new Pager();
	return {
		title,
		get corner() {
			return pager.position;
		},
		bindings: () => pager.bindings(),
		draw: size => pager.draw(size, make, version?.()),
	};
}
