import {bad, bold, inverse} from '../draw/style.js';
import {type Size, paragraph} from '../draw/text.js';
import type {Binding} from '../keymap.js';
import type {Screen} from '../screen.js';
import type {Session} from '../session.js';

export type Question = {title: string; question: string; details: string[]; action: string; run: () => void};

/** Asks before something that is hard to undo. The focus starts on Cancel. */
export class ConfirmScreen implements Screen {
	private readonly session: Session;
	private readonly question: Question;
	private isOnAction = false;

	constructor(session: Session, question: Question) {
		this.session = session;
		this.question = question;
	}

	get title(): string {
		return this.question.title;
	}

	bindings(): Binding[] {
		return [
			{
				keys: ['left', 'right', 'tab', 'h', 'l'], help: 'choose', hint: 'choose', run: () => {
					this.isOnAction = !this.isOnAction;
				},
			},
			{
				keys: ['enter'], help: 'answer', hint: this.isOnAction ? this.question.action.toLowerCase() : 'cancel', run: () => {
					this.answer(this.isOnAction);
				},
			},
			{
				keys: ['y', 'n'], help: 'answer yes or no', hint: this.question.action.toLowerCase(), run: key => {
					this.answer(key === 'y');
				},
			},
		];
	}

	draw({width, height}: Size): string[] {
		const {question, details, action} = this.question;
		const button = (label: string, isFocused: boolean): string => isFocused ? inverse(`▸ ${label} `) : `  ${label} `;
		const text = [...paragraph(question, width, bold), ...details.flatMap(detail => paragraph(detail, width))];
		const shown = text.length > height - 2 ? [...text.slice(0, Math.max(1, height - 3)), '…'] : text;
		return [...shown, '', `${button('Cancel', !this.isOnAction)}  ${bad(button(action, this.isOnAction))}`];
	}

	private answer(isYes: boolean): void {
		this.session.close(this);
		if (isYes) {
			this.question.run();
		}
	}
}
