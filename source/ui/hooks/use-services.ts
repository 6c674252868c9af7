import {useContext} from 'react';
import {type Services, ServicesContext} from '../context.js';

export const useServices = (): Services => useContext(ServicesContext)!;
