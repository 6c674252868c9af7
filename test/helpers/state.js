// Each test file has a process of its own. Importing this keeps it, and its children, out of the real state directory.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';

export const stateHome = fs.mkdtempSync(path.join(os.tmpdir(), 'ckptop-state-'));
process.env.XDG_STATE_HOME = stateHome;
process.once('exit', () => fs.rmSync(stateHome, {recursive: true, force: true}));
