\echo Use "ALTER EXTENSION kappa UPDATE" to load this file. \quit
