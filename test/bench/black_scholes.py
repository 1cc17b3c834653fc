"""One Black-Scholes call price (rate 0.02, volatility 0.3), in CUDA and in SQL.

The normal CDF comes from erfc where SQL has it (PostgreSQL 16), and otherwise from the polynomial
26.2.17 of Abramowitz and Stegun. Both sides of a comparison always use the same one.
"""

from dataclasses import dataclass

ARGUMENTS = "measurea::float8, measureb::float8, measurec::float8"
POLYNOMIAL = "K * (0.319381530 + K * (-0.356563782 + K * (1.781477937 + K * (-1.821255978 + K * 1.330274429))))"


@dataclass(frozen=True)
class Formula:
    polynomial: bool

    @property
    def name(self) -> str:
        return "black_scholes_polynomial" if self.polynomial else "black_scholes"

    @property
    def call(self) -> str:
        return f"{self.name}({ARGUMENTS})"

    @property
    def device_code(self) -> str:
        """Declares `price(spot, strike, years)`."""
        cdf = "return 0.5 * erfc(-0.7071067811865476 * d);"
        if self.polynomial:
            cdf = f"""double K = 1 / (1 + 0.2316419 * fabs(d));
              return 0.5 + copysign(0.5 - 0.3989422804014327 * exp(-0.5 * d * d) * {POLYNOMIAL}, d);"""
        return f"""
            __device__ inline double cdf(double d) {{
              {cdf}
            }}
            __device__ inline double price(double spot, double strike, double years) {{
              double moneyness = log(spot / strike), spread = 0.3 * sqrt(years);
              double d1 = (moneyness + 0.065 * years) / spread, d2 = (moneyness - 0.025 * years) / spread;
              return spot * cdf(d1) - strike * exp(-0.02 * years) * cdf(d2);
            }}"""

    @property
    def sql(self) -> str:
        """The formula inlined over star_table's measures."""
        spot, strike, years = ARGUMENTS.split(", ")
        d1 = f"((ln({spot} / {strike}) + 0.065 * {years}) / (0.3 * sqrt({years})))"
        d2 = f"((ln({spot} / {strike}) - 0.025 * {years}) / (0.3 * sqrt({years})))"
        return f"({spot} * {self.sql_cdf(d1)} - {strike} * exp(-0.02 * {years}) * {self.sql_cdf(d2)})"

    def sql_cdf(self, d: str) -> str:
        if not self.polynomial:
            return f"(0.5 * erfc(-0.7071067811865476 * {d}))"
        series = POLYNOMIAL.replace("K", f"(1 / (1 + 0.2316419 * abs({d})))")
        return f"(0.5 + sign({d}) * (0.5 - 0.3989422804014327 * exp(-0.5 * {d} * {d}) * {series}))"

    @property
    def row_function(self) -> str:
        return f"""
            CREATE OR REPLACE FUNCTION {self.name}(spot float8, strike float8, years float8) RETURNS float8
            LANGUAGE cuda IMMUTABLE STRICT PARALLEL SAFE AS $$
            {self.device_code}
            #pragma kappa row
            return price(spot, strike, years);
            $$"""

    @property
    def table_function(self) -> str:
        return f"""
            CREATE OR REPLACE FUNCTION price_totals(star kappa.input)
            RETURNS TABLE (cat_pk_sid int4, total float8) LANGUAGE cuda AS $$
            #pragma kappa input star(measurea real, measureb int4, measurec float8)
            {self.device_code}
            __global__ void add_prices(const float *spot, const int *strike, const double *years, int n, double *sum) {{
              __shared__ double partial[256];
              int i = blockIdx.x * blockDim.x + threadIdx.x;
              partial[threadIdx.x] = i < n ? price(spot[i], strike[i], years[i]) : 0;
              for (unsigned stride = 128; stride > 0; stride /= 2) {{
                __syncthreads();
                if (threadIdx.x < stride) partial[threadIdx.x] += partial[threadIdx.x + stride];
              }}
              if (threadIdx.x == 0) atomicAdd(sum, partial[0]);
            }}
            #pragma kappa host per_chunk
            auto &sum = kappa::state<double>("sum", 1);
            add_prices<<<(star.rows + 255) / 256, 256>>>(star.measurea, star.measureb, star.measurec, star.rows, sum);
            if (last_chunk) emit(sum.get(0));
            $$"""


def totals_query(table: str) -> str:
    return f"SELECT * FROM price_totals(kappa.table('{table}', partition_by => 'cat_pk_sid'))"


def sum_query(price: str, table: str) -> str:
    return f"SELECT cat_pk_sid, sum({price}) FROM {table} GROUP BY 1"


def filter_query(price: str, table: str) -> str:
    return f"SELECT count(*) FROM {table} WHERE {price} > 5"
