import {averageRule} from './average.js';
import type {DutyRule, DutySite} from './duty.js';
import {exportRule} from './export.js';
import {hookRule} from './hook.js';
import {pinBestRule} from './pin-best.js';
import {pinEveryRule} from './pin-every.js';
import {pinOnTroubleRule} from './pin-on-trouble.js';
import {pruneRule} from './prune.js';

/** The duties that the options ask for. A rule may wait for the tasks of those before it. */
export function rulesFor(site: DutySite): DutyRule[] {
	const {autoExport, onOk = [], pinEvery, pinOnTrouble, pinBest, autoAverage, averageLast, prune} = site.host.options;
	return [
		autoExport !== undefined && exportRule(autoExport, site),
		...[...new Set(onOk)].map(command => hookRule(command, site)),
		pinEvery !== undefined && pinEveryRule(pinEvery, site),
		pinOnTrouble === true && pinOnTroubleRule(site),
		pinBest !== undefined && pinBestRule(pinBest, site),
		autoAverage !== undefined && averageRule(autoAverage, averageLast!, site),
		prune === true && pruneRule(site),
	].filter(rule => rule !== false);
}
