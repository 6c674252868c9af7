import process from 'node:process';
import {Chalk} from 'chalk';
import type {Status} from '../../runs/status.js';

export type Style = (text: string) => string;

const isDumb = process.env['TERM'] === 'dumb';
const emphasis = new Chalk({level: isDumb ? 0 : 1});
// Only the terminal's own palette, which its theme has made readable on its own background.
const colour = new Chalk({level: isDumb || Boolean(process.env['NO_COLOR']) ? 0 : 1});

export const plain: Style = text => text;
export const {bold, dim, inverse} = emphasis;
export const {green: good, red: bad, yellow: caution, cyan: accent, magenta: contrast} = colour;

export const statusStyles: Record<Status, Style> = {
	writing: accent, stalled: caution, husk: dim, unchecked: plain, queued: plain, verifying: accent, ok: good, corrupt: bad, 'non-finite': bad,
};
