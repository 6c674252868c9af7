import {metricCommand} from '../../api/metric.js';
import {cliCommand} from '../command.js';

export default cliCommand({
	...metricCommand,
	lines: ({name, metrics}) =>
		[`Recorded ${Object.entries(metrics).map(entry => entry.join('=')).join(' ')} for ${name}.`],
});
