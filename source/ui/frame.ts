import {printable} from '../text/format.js';
import {hasRoomForPanels, indent, panel} from './draw/panel.js';
import {
	accent, bad, bold, dim,
} from './draw/style.js';
import {
	type Size, clip, oneLine, spread,
} from './draw/text.js';
import {drawFooter} from './keymap.js';
import type {Screen} from './screen.js';
import {drawTitle} from './screens/header.js';
import {drawJobLine} from './screens/job-text.js';
import type {Session} from './session.js';

// From this height up there is room for news and a job at once.
const roomyHeight = 16;

/** One line for each row of the terminal, each narrow enough not to wrap. */
export function composeFrame(session: Session, size: Size): string[] {
	// One cell of margin at each side.
	const width = Math.max(1, size.width - 2);
	const {screen, message, snapshot} = session;
	const isRoomy = size.height >= roomyHeight;
	const height = Math.max(2, size.height - (isRoomy ? 3 : 2));
	const body = drawBody(session, {width: size.width, height}, hasRoomForPanels(size));

	const news = message ? message.style(clip(oneLine(message.text), width)) : '';
	const job = drawJobLine(session.activeJobs, width);
	const alert = snapshot.alerts[0] && screen.title !== undefined ? bad(clip(`▲ ${oneLine(snapshot.alerts[0].message)}`, width)) : '';
	const bottom = [...(isRoomy ? [news || alert, job] : [news || job]), drawFooter(session.bindings(), width)];
	return [...Array.from({length: height}, (_, row) => body[row] ?? ''), ...indent(bottom)].slice(0, size.height).map(line => clip(line, size.width));
}

function drawBody({screen, snapshot, options}: Session, {width, height}: Size, hasPanels: boolean): string[] {
	if (screen.title === undefined) {
		return screen.draw({width, height}, hasPanels);
	}

	const title = bold(accent(printable(screen.title)));
	if (!hasPanels) {
		const lines = drawWithin(screen, {width: width - 2, height: height - 1});
		return indent([spread(title, dim(screen.corner ?? ''), width - 2), ...lines]);
	}

	const lines = drawWithin(screen, {width: width - 4, height: height - 3});
	return [` ${drawTitle(snapshot, width - 2, options.readOnly)}`, ...panel({title, corner: dim(screen.corner ?? '')}, indent(lines), {width, height: height - 1})];
}

const drawWithin = (screen: Screen, size: Size): string[] => screen.draw(size, false).map(line => clip(line, size.width));
