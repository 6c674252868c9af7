// Each test file has a process of its own. Importing this keeps it, and its children, away from the developer's own
// state directory and settings.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';

export const stateHome = fs.mkdtempSync(path.join(os.tmpdir(), 'ckptop-state-'));
process.env.XDG_STATE_HOME = stateHome;
process.env.XDG_CONFIG_HOME = path.join(stateHome, 'no-settings');
delete process.env.CKPTOP_STATE_DIR;
delete process.env.CKPTOP_SETTINGS;
process.once('exit', () => fs.rmSync(stateHome, {recursive: true, force: true}));
